// Ranks, and MPI, which is started at its first use and ended with the process.
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/module.h"
#include "base/rank.h"
#include "io/mpi/mpi.h"
#include "lua/bind/io.h"

static const ts_mpi *started;

// Whether every rank has come with the same mark. Ranks that do different things would hang.
static ts_status agree(int64_t mark, bool *same) {
    ts_tensor *marks = ts_tensor_from(TS_INT64, TS_SHAPE(2), (int64_t[]){mark, -mark});
    ts_status status = marks ? started->allreduce(marks, TS_MPI_MAX) : TS_FAILED;
    *same = status == TS_OK && TS_ELEMENTS(int64_t, marks)[0] == -TS_ELEMENTS(int64_t, marks)[1];
    ts_tensor_release(marks);
    return status;
}

// A rank that ends answers the others until they end too, so that what they wait for fails.
static void end_job(int status, void *unused) {
    (void)unused;
    fflush(NULL);
    for (bool same = false; status == 0 && !same;)
        status = agree(0, &same) != TS_OK;
    started->finish(status);
}

static const ts_mpi *mpi(lua_State *L) {
    static ts_module module = {.name = "mpi", .package = "libopenmpi-dev"};
    static int rank, size = -1;
    if (size < 0) {
        const ts_mpi *loaded = ts_module_load(&module);
        if (!loaded || loaded->start(&rank, &size))
            tsl_raise(L);
        started = loaded;
        on_exit(end_job, NULL);
    }
    if (size != ts_rank_of_process().size)
        tsl_error(L,
                  "the job has %d ranks, and MPI sees %d: start it with the mpirun or srun that "
                  "goes with tshell's MPI",
                  ts_rank_of_process().size, size);
    if (rank != ts_rank_of_process().rank)
        tsl_error(L, "the environment says that this is rank %d, and MPI says %d: unset RANK",
                  ts_rank_of_process().rank, rank);
    return started;
}

// rank(): this one, their number, and the same on this machine
static int own_rank(lua_State *L) {
    ts_rank own = ts_rank_of_process();
    const int numbers[] = {own.rank, own.size, own.local_rank, own.local_size};
    for (int i = 0; i < TS_COUNT(numbers); i++)
        lua_pushinteger(L, numbers[i]);
    return TS_COUNT(numbers);
}

// mpi_agree(text): whether every rank gave the same
static int mpi_agree(lua_State *L) {
    bool same;
    int64_t mark = (int64_t)(ts_hash_text(luaL_checkstring(L, 1)) >> 2 | 1);
    mpi(L);
    tsl_check(L, agree(mark, &same));
    lua_pushboolean(L, same);
    return 1;
}

// mpi_pass(x, "broadcast", "send", "receive" or a reduction, the other rank): in place
static int mpi_pass(lua_State *L) {
    enum { BROADCAST = TS_MPI_MAX + 1, SEND, RECEIVE };
    int job = luaL_checkoption(
        L, 2, NULL,
        (const char *[]){"sum", "prod", "min", "max", "broadcast", "send", "receive", NULL});
    int other = (int)luaL_optinteger(L, 3, 0);
    const ts_mpi *m = mpi(L);
    const ts_tensor *x = tsl_dense(L, 1);
    if (job == BROADCAST)
        tsl_check(L, m->broadcast(x, other));
    else if (job == SEND)
        tsl_check(L, m->send(x, other));
    else if (job == RECEIVE)
        tsl_check(L, m->receive(x, other));
    else
        tsl_check(L, m->allreduce(x, (ts_mpi_op)job));
    return 0;
}

void tsl_open_ranks(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"rank", own_rank}, {"mpi_agree", mpi_agree}, {"mpi_pass", mpi_pass}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
