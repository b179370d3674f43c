function slurm_job_submit(job)
  job.requeue = 0
  return slurm.SUCCESS
end

function slurm_job_modify() return slurm.SUCCESS end
