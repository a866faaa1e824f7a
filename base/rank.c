#include "base/rank.h"

#include <stdlib.h>

#include "base/error.h"

// -1 unless the variable starts with a number. Slurm's counts may go on, as in "4(x2),3".
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    long number = text && *text >= '0' && *text <= '9' ? strtol(text, NULL, 10) : -1;
    return number < 1 << 30 ? (int)number : -1;
}

// The script of a batch job has its job's variables, but runs alone until it calls srun.
static bool is_batch_script(void) {
    return getenv("SLURM_JOB_ID") && !getenv("SLURM_STEP_ID") && number_in("SLURM_PROCID") <= 0;
}

// Slurm comes last, since the others are started inside its jobs.
ts_rank ts_rank_of_process(void) {
    static const char *const launchers[][4] = {
        {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
         "OMPI_COMM_WORLD_LOCAL_SIZE"},
        {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
        {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}};
    for (int i = 0; i < TS_COUNT(launchers) - is_batch_script(); i++) {
        int rank = number_in(launchers[i][0]), size = number_in(launchers[i][1]);
        int local = number_in(launchers[i][2]), local_size = number_in(launchers[i][3]);
        local = local < 0 ? number_in("SLURM_LOCALID") : local;
        if (rank >= 0)
            return (ts_rank){rank, TS_MAX(size, rank + 1), TS_MAX(local, 0), TS_MAX(local_size, 1)};
    }
    return (ts_rank){0, 1, 0, 1};
}
