// The work is first done as usual, and captured only afterwards, from the notes. So nothing but
// launches and copies ever meets a capture.
//
// Where the host read something back, the tape is cut, and what it read is kept. The rest of the
// tape holds only if a later play reads the same.
#include "gpu/driver/tape.h"

#include <string.h>

#include "base/heap.h"

enum { MOST_READ_BYTES = 256, MOST_CUTS = 64, SHARE_OF_MEMORY = 16 };

typedef struct {
    ts_card_work work; // NULL for a read
    void *data;
    const void *from; // of a read, with its size, and the graph of the work before it
    size_t bytes;
    CUgraphExec graph;
} entry;

struct ts_tape {
    ts_card *card;
    entry *entries;
    int count, cuts, upload_count;
    ts_storage **uploads;
    bool spoilt, tf32;
    ts_block_pool free_blocks;
};

static _Thread_local ts_tape *current;

static ts_tape *tape_of(const ts_card *card) {
    return current && current->card == card && !current->spoilt ? current : NULL;
}

static void append(ts_tape *tape, entry e, const void *data, size_t size) {
    entry *added =
        (e.data = ts_heap_zeros(size + 1, 1)) ? TS_APPEND(tape->entries, tape->count) : NULL;
    if (added) {
        memcpy(e.data, data, size);
        *added = e;
    } else {
        free(e.data);
        tape->spoilt = true;
    }
}

ts_status ts_card_do(ts_card *card, ts_card_work work, const void *data, size_t size) {
    if (tape_of(card))
        append(current, (entry){work}, data, size);
    return ts_card_end_turn(card, ts_card_take_turn(card, true) ? TS_FAILED : work(card, data));
}

// The host's bytes will be gone, so a play takes them from a copy. No freed block may hold that,
// since earlier work on the tape would write over it.
void ts_tape_note_upload(ts_card *card, void *to, size_t bytes) {
    ts_tape *tape = tape_of(card);
    if (!tape)
        return;
    current = NULL;
    ts_storage **kept =
        ts_heap_append((void *)&tape->uploads, &tape->upload_count, sizeof(ts_storage *));
    tape->spoilt |= !kept || !(*kept = ts_storage_new(&card->device, bytes)) ||
                    ts_card_copy(card, (*kept)->base, to, bytes);
    current = tape;
    if (kept && !tape->spoilt)
        tape->spoilt |= ts_card_copy(card, to, (*kept)->base, bytes) != TS_OK;
}

void ts_tape_note_download(const ts_card *card, const void *got, const void *from, size_t bytes) {
    ts_tape *tape = tape_of(card);
    if (tape && (bytes > MOST_READ_BYTES || ++tape->cuts > MOST_CUTS))
        tape->spoilt = true;
    else if (tape)
        append(tape, (entry){.from = from, bytes}, got, bytes);
}

ts_block_pool *ts_tape_free_blocks(const ts_card *card) {
    return tape_of(card) ? &current->free_blocks : NULL;
}

void ts_tape_spoil(ts_card *card) {
    if (current && current->card == card) {
        current->spoilt = true;
        ts_card_take_back(card, &current->free_blocks);
    }
}

static ts_tape *start(ts_device *device) {
    if ((current = ts_heap_zeros(1, sizeof *current))) {
        current->card = (ts_card *)device;
        current->tf32 = ts_allows_tf32();
    }
    return current;
}

static ts_status capture(ts_card *card, const entry *first, entry *read) {
    CUgraph graph = NULL;
    TS_TRY(CU(cuStreamBeginCapture(card->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)));
    ts_status status = TS_OK;
    for (const entry *e = first; e < read && status == TS_OK; e++)
        status = e->work(card, e->data);
    CUresult ended = ts_driver.cuStreamEndCapture(card->stream, &graph);
    if (status || ts_driver_check(ended) || CU(cuGraphInstantiateWithFlags(&read->graph, graph, 0)))
        status = TS_FAILED;
    if (graph)
        ts_driver.cuGraphDestroy(graph);
    return status;
}

static ts_status capture_all(const ts_tape *tape) {
    const entry *first = tape->entries;
    for (entry *e = tape->entries; e < tape->entries + tape->count; e++)
        if (!e->work) {
            TS_TRY(first < e ? capture(tape->card, first, e) : TS_OK);
            first = e + 1;
        }
    return TS_OK;
}

// Work on so much memory is not held up by its launches.
static bool is_large(const ts_tape *tape) {
    return tape->free_blocks.bytes > tape->card->facts.total_bytes / SHARE_OF_MEMORY;
}

static bool stop(ts_tape *tape) {
    append(tape, (entry){0}, "", 0);
    current = NULL;
    if (tape->spoilt || is_large(tape))
        return false;
    if (ts_card_end_turn(tape->card,
                         ts_card_take_turn(tape->card, true) ? TS_FAILED : capture_all(tape)) ==
        TS_OK)
        return true;
    ts_notice("a run cannot be made a CUDA graph, so its kernels are launched one by one: %s",
              ts_error_message());
    return false;
}

static ts_status launch_graph(ts_card *card, CUgraphExec graph) {
    ts_status status = ts_card_take_turn(card, true);
    return ts_card_end_turn(card, status ? status : CU(cuGraphLaunch(graph, card->stream)));
}

static ts_status play(ts_tape *tape, bool *held) {
    ts_card *card = tape->card;
    char read[MOST_READ_BYTES];
    *held = tape->tf32 == ts_allows_tf32();
    for (const entry *e = tape->entries; *held && e < tape->entries + tape->count; e++) {
        TS_TRY(e->graph ? launch_graph(card, e->graph) : TS_OK);
        TS_TRY(e->bytes ? ts_card_download(&card->device, read, e->from, e->bytes) : TS_OK);
        *held = !e->bytes || memcmp(read, e->data, e->bytes) == 0;
    }
    card->device.replays += *held;
    return TS_OK;
}

static void destroy(ts_tape *tape) {
    ts_card_take_turn(tape->card, false);
    for (int i = 0; i < tape->count; i++) {
        if (tape->entries[i].graph && !ts_driver.forked)
            ts_driver.cuGraphExecDestroy(tape->entries[i].graph);
        free(tape->entries[i].data);
    }
    ts_card_take_back(tape->card, &tape->free_blocks);
    ts_card_end_turn(tape->card, TS_OK);
    for (int i = 0; i < tape->upload_count; i++)
        ts_storage_release(tape->uploads[i]);
    free(tape->uploads);
    free(tape->entries);
    free(tape);
}

const ts_recorder ts_card_recorder = {start, stop, play, destroy};
