local function refuse(words)
  slurm.log_user(words)
  return slurm.ERROR
end

function slurm_job_submit(job, partitions, uid)
  if uid == 0 then return slurm.SUCCESS end
  local gpus = (job.tres_per_node or "") .. (job.tres_per_job or "")
  if (job.work_dir or ""):find("^/home/") then return refuse("Jobs cannot start in /home.") end
  if not job.account then return refuse("Say which account pays.") end
  if job.time_limit == slurm.NO_VAL then return refuse("Every job needs a time limit.") end
  if job.partition then return refuse("Do not name a partition.") end
  if gpus:find("gpu[:=]%d+$") then return refuse("Say which GPU model you want.") end
  job.partition = (gpus:find("gpu") and "gpu" or "cpu") .. (job.time_limit <= 180 and "_3h" or "_12h")
  return slurm.SUCCESS
end

function slurm_job_modify() return slurm.SUCCESS end
