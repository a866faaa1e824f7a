// This process's place in a job of several, from what its launcher put in the environment.
#ifndef TS_RANK_H
#define TS_RANK_H

typedef struct {
    int rank, size;
    int local_rank, local_size; // on this machine
} ts_rank;

// Rank 0 of 1 when nothing says otherwise.
ts_rank ts_rank_of_process(void);

#endif
