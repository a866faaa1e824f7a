// The mpi module.
#include "io/mpi/mpi.h"

#include <mpi.h>

#include "base/module.h"

// MPI counts in int.
enum { PIECE = 1 << 26 };

static ts_status check(int result) {
    char text[MPI_MAX_ERROR_STRING] = "";
    if (result == MPI_SUCCESS)
        return TS_OK;
    MPI_Error_string(result, text, &(int){0});
    return ts_fail("MPI failed: %s", text);
}

// MPI can be started only once in a process, also if that did not give what was asked for.
static ts_status initialize(void) {
    static bool is_ours;
    static int provided;
    int begun = 0;
    TS_TRY(check(MPI_Initialized(&begun)));
    if (begun && !is_ours)
        return ts_fail("the program that holds tshell has started MPI itself");
    if (!is_ours)
        TS_TRY(check(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided)));
    is_ours = true;
    return provided >= MPI_THREAD_FUNNELED
               ? TS_OK
               : ts_fail("this MPI was built for programs of one thread, and tshell needs "
                         "MPI_THREAD_FUNNELED");
}

static ts_status start(int *rank, int *size) {
    TS_TRY(initialize());
    TS_TRY(check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)));
    TS_TRY(check(MPI_Comm_rank(MPI_COMM_WORLD, rank)));
    return check(MPI_Comm_size(MPI_COMM_WORLD, size));
}

static ts_status allreduce(const ts_tensor *x, ts_mpi_op op) {
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
    const MPI_Datatype types[TS_DTYPE_COUNT] = {[TS_INT32] = MPI_INT32_T,
                                                [TS_INT64] = MPI_INT64_T,
                                                [TS_UINT64] = MPI_UINT64_T,
                                                [TS_FLOAT32] = MPI_FLOAT,
                                                [TS_FLOAT64] = MPI_DOUBLE,
                                                [TS_COMPLEX64] = MPI_C_FLOAT_COMPLEX,
                                                [TS_COMPLEX128] = MPI_C_DOUBLE_COMPLEX};
    if (!types[x->dtype])
        return ts_fail("MPI cannot reduce %s", ts_dtype_name(x->dtype));
    for (int64_t done = 0; done < x->size; done += PIECE)
        TS_TRY(check(MPI_Allreduce(MPI_IN_PLACE, x->data + done * ts_dtype_size(x->dtype),
                                   (int)TS_MIN(PIECE, x->size - done), types[x->dtype], ops[op],
                                   MPI_COMM_WORLD)));
    return TS_OK;
}

static ts_status in_pieces(const ts_tensor *x, int rank, int (*pass)(void *, int, int)) {
    for (size_t done = 0; done < ts_tensor_bytes(x); done += PIECE)
        TS_TRY(check(
            pass(x->data + done, (int)TS_MIN((size_t)PIECE, ts_tensor_bytes(x) - done), rank)));
    return TS_OK;
}

static int broadcast_piece(void *bytes, int count, int root) {
    return MPI_Bcast(bytes, count, MPI_BYTE, root, MPI_COMM_WORLD);
}

static int send_piece(void *bytes, int count, int to) {
    return MPI_Send(bytes, count, MPI_BYTE, to, 0, MPI_COMM_WORLD);
}

static int receive_piece(void *bytes, int count, int from) {
    return MPI_Recv(bytes, count, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static ts_status broadcast(const ts_tensor *x, int root) {
    return in_pieces(x, root, broadcast_piece);
}

static ts_status send_to(const ts_tensor *x, int to) {
    return in_pieces(x, to, send_piece);
}

static ts_status receive(const ts_tensor *x, int from) {
    return in_pieces(x, from, receive_piece);
}

static void finish(int status) {
    if (status)
        MPI_Abort(MPI_COMM_WORLD, status);
    MPI_Finalize();
}

TS_MODULE_EXPORT(ts_mpi) = {start, allreduce, broadcast, send_to, receive, finish};
