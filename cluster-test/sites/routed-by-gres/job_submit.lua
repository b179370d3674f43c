local function refuse(words)
  slurm.log_user(words)
  return slurm.ERROR
end

function slurm_job_submit(job, partitions, uid)
  if uid == 0 then return slurm.SUCCESS end
  if job.partition == "gpu" then return refuse("Do not name this partition. Asking for a GPU is enough.") end
  if job.time_limit == slurm.NO_VAL then return refuse("Every job needs a time limit.") end
  if ((job.tres_per_node or "") .. (job.tres_per_job or "")):find("gpu") then job.partition = "gpu" end
  return slurm.SUCCESS
end

function slurm_job_modify() return slurm.SUCCESS end
