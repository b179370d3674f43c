local function refuse(words)
  slurm.log_user(words)
  return slurm.ERROR
end

function slurm_job_submit(job, partitions, uid)
  if uid ~= 0 and (job.min_mem_per_node or job.min_mem_per_cpu) then return refuse("Nodes come whole: leave out --mem.") end
  return slurm.SUCCESS
end

function slurm_job_modify() return slurm.SUCCESS end
