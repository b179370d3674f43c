# shellcheck shell=bash
sacctmgr --immediate add qos debug MaxWall=30 MaxSubmitJobsPerUser=5 Flags=DenyOnLimit
sacctmgr --immediate add qos shared MaxWall=2-0 Flags=PartitionTimeLimit
sacctmgr --immediate add qos premium MaxWall=2-0 UsageFactor=2
sacctmgr --immediate add qos grant GrpTRESMins=billing=6000 Flags=NoDecay
sacctmgr --immediate modify user alice set qos=normal,debug,shared,premium,grant
