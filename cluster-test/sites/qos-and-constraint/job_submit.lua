local function refuse(words)
  slurm.log_user(words)
  return slurm.ERROR
end

function slurm_job_submit(job, partitions, uid)
  if uid == 0 then return slurm.SUCCESS end
  if job.features ~= "cpu" and job.features ~= "gpu" then return refuse("Choose the kind of node with -C cpu or -C gpu.") end
  job.qos = job.qos or "debug"
  job.partition = job.features == "gpu" and "accel" or job.qos == "shared" and "part" or "whole"
  return slurm.SUCCESS
end

function slurm_job_modify() return slurm.SUCCESS end
