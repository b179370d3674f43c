function slurm_cli_pre_submit(options)
  if options.type == "sbatch" and (options.gres or ""):find("gpu") then
    slurm.log_error("Ask for GPUs with --gpus-per-node.")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_cli_setup_defaults() return slurm.SUCCESS end

function slurm_cli_post_submit() return slurm.SUCCESS end
