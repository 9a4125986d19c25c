# Becomes one of torchrun's workers, with output files of its own in the job's folder.
# NCCL accepts several ranks on one GPU only if they seem to be on different hosts.
export NCCL_HOSTID="${NCCL_HOSTID:-rank$RANK}"
echo $$ >"rank$RANK.pid"
exec "$@" >>"rank$RANK.out" 2>>"rank$RANK.err"
