#!/bin/sh
# Gives each Slurm job its own tunnel key, so that its QPs can be paired only with each other.
# Install it as an executable file on every node, and name it three times in slurm.conf:
#
#   Prolog=/etc/slurm/ibrelay-prolog.sh
#   TaskProlog=/etc/slurm/ibrelay-prolog.sh
#   Epilog=/etc/slurm/ibrelay-prolog.sh
#
# A job's key is derived from the key that /etc/ibrelay/hosts.yaml names, which only root should be
# able to read. The relay is not asked, and needs no reload.
set -eu
# Slurm gives a prolog no search path.
PATH=/usr/local/bin:/usr/bin:/bin

folder=/run/ibrelay-jobs
# The components of a heterogeneous job have different ids, and share the key of the first.
job=${SLURM_HET_JOB_ID:-$SLURM_JOB_ID}
key=$folder/$job.key

case $SLURM_SCRIPT_CONTEXT in
  prolog_slurmd)
    install -d -m 711 $folder
    fresh=$folder/$SLURM_JOB_ID.new
    rm -f "$fresh"
    # Slurm reuses job ids, so without the user's id an old key could open another user's job.
    ibrelay keygen --job "$job-uid$SLURM_JOB_UID" "$fresh"
    chown "$SLURM_JOB_UID" "$fresh"
    mv "$fresh" "$key"
    ;;
  prolog_task) echo "export IBRELAY_KEY_FILE=$key" ;;
  epilog_slurmd) rm -f "$key" ;;
esac
