// The helper program: it answers requests until tshell hangs up. See ../protocol.h.
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/heap.h"
#include "io/formats/hdf5/helper/h5.h"
#include "io/helper/inside.h"

ts_channel h5_parent;
const ts_tensor *h5_value;

static double bytes_in_hand;

void h5_note_progress(double bytes) {
    bytes_in_hand = TS_MAX(bytes_in_hand, bytes);
    ts_helper_allow_time(TS_MIN(bytes_in_hand, UINT32_MAX));
}

typedef struct open_file {
    int64_t number;
    h5_file *file;
    struct open_file *next;
} open_file;

static open_file *files;

static open_file **find(int64_t number) {
    open_file **link = &files;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    return link;
}

static ts_status add_file(const h5_request *head, const char *path) {
    open_file *entry = ts_heap_zeros(1, sizeof *entry);
    h5_file *file =
        entry ? h5_open(head->file, head->blob_size, path, (ts_h5_mode)head->number) : NULL;
    if (!file) {
        free(entry);
        return TS_FAILED;
    }
    file->opened_at = head->opened_at;
    file->is_remote = head->is_remote;
    *entry = (open_file){head->file, file, files};
    files = entry;
    return TS_OK;
}

static ts_status remove_file(open_file **link) {
    open_file *entry = *link;
    *link = entry->next;
    ts_status status = h5_close(entry->file);
    free(entry);
    return status;
}

static ts_status perform(h5_file *file, const ts_h5_request *r, h5_result *result) {
    switch (r->operation) {
    case TS_H5_DESCRIBE:
        return h5_describe(file, r, result);
    case TS_H5_MEMBERS:
        return h5_result_add(result, h5_members(h5_find(file, r->path), r));
    case TS_H5_LABELS:
    case TS_H5_ENUM_VALUES:
        return h5_result_add(result, h5_list_of_type(h5_find(file, r->path), r));
    case TS_H5_ATTRIBUTES:
        return h5_all_attributes(h5_find(file, r->path), r->name, result);
    case TS_H5_ATTRIBUTE:
        return h5_result_add(result, h5_attribute(h5_find(file, r->path), r->name));
    case TS_H5_READ:
        return h5_read(file, r, result);
    case TS_H5_ADD_GROUP:
        return h5_add_group(file, r->path);
    case TS_H5_ADD_ARRAY:
        return h5_add_array(file, r->path, &r->entry, r->value);
    case TS_H5_ADD_ATTRIBUTE:
        return h5_add_attribute(file, r->path, r->name, r->value, r->number);
    case TS_H5_WRITE:
        return h5_write(file, r->path, r->slab.start, r->value);
    case TS_H5_RESERVE:
        return h5_result_add(result, h5_reserve(file, r->path));
    case TS_H5_RESIZE:
        return h5_resize(file, r->path, &r->entry.shape);
    case TS_H5_MAKE_SCALE:
        return h5_make_scale(file, r->path, r->name);
    case TS_H5_ATTACH_SCALE:
        return h5_attach_scale(file, r->path, (int)r->number, r->name);
    default:
        return ts_fail("the request is unknown");
    }
}

static ts_status dispatch(const h5_request *head, const ts_h5_request *request, h5_result *result) {
    if (head->operation == TS_H5_OPEN)
        return add_file(head, request->path);
    open_file **link = find(head->file);
    if (!*link)
        return ts_fail("the file is not open");
    if (head->operation == TS_H5_CLOSE || head->operation == TS_H5_FINISH)
        return remove_file(link);
    return perform((*link)->file, request, result);
}

static void send_reply(const h5_result *result) {
    ts_channel_send(&h5_parent, &(h5_message){H5_DONE, .size = result->count}, sizeof(h5_message));
    ts_channel_send(&h5_parent, &result->entry, sizeof result->entry);
    ts_channel_send(&h5_parent, &result->layout, sizeof result->layout);
    for (int i = 0; i < result->count; i++)
        ts_channel_send_tensor(&h5_parent, result->tensors[i]);
}

static void answer(const h5_request *head, const ts_h5_request *request) {
    h5_result result = {0};
    long mishaps = ts_mishap_count();
    bytes_in_hand = 0;
    h5_value = request->value;
    h5_note_progress(h5_value ? (double)ts_tensor_bytes(h5_value) : 0);
    ts_status status = dispatch(head, request, &result);
    if (h5_settle())
        status = TS_FAILED;
    if (head->operation != TS_H5_CLOSE && status == TS_OK) {
        send_reply(&result);
    } else if (head->operation != TS_H5_CLOSE) {
        ts_channel_send(&h5_parent, &(h5_message){H5_FAILED, .size = ts_mishap_count() != mishaps},
                        sizeof(h5_message));
        ts_channel_send_text(&h5_parent, ts_error_message());
    }
    ts_channel_flush(&h5_parent);
    for (int i = 0; i < result.count; i++)
        ts_tensor_release(result.tensors[i]);
    free(result.tensors);
}

typedef struct {
    h5_request head;
    char *path, *field, *name;
    ts_tensor *value;
} received;

static void receive(received *r) {
    *r = (received){0};
    if (ts_channel_receive(&h5_parent, &r->head, sizeof r->head))
        return;
    r->path = ts_channel_receive_text(&h5_parent);
    r->field = ts_channel_receive_text(&h5_parent);
    r->name = ts_channel_receive_text(&h5_parent);
    r->value = r->head.has_value ? ts_channel_receive_tensor(&h5_parent) : NULL;
}

static void answer_and_free(received *r) {
    const h5_request *head = &r->head;
    if (h5_parent.state == TS_CHANNEL_SOUND)
        answer(head, &(ts_h5_request){head->operation, head->number, head->slab, head->entry,
                                      r->path, r->field, r->name, r->value});
    ts_tensor_release(r->value);
    free(r->name);
    free(r->field);
    free(r->path);
}

// The requests that follow are all taken in first, since answering one may need bytes from tshell.
static void serve_ahead(received *opening) {
    static received steps[H5_MOST_STEPS];
    int64_t count = TS_MIN(opening->head.number, H5_MOST_STEPS);
    for (int64_t i = 0; i < count; i++)
        receive(&steps[i]);
    if (opening->value)
        h5_keep_first_bytes(opening->head.file, opening->value);
    opening->head.operation = TS_H5_OPEN;
    opening->head.number = TS_H5_TO_READ;
    answer_and_free(opening);
    for (int64_t i = 0; i < count; i++)
        answer_and_free(&steps[i]);
}

static bool serve_one(void) {
    received request;
    receive(&request);
    if (request.head.operation == TS_H5_OPEN_AHEAD)
        serve_ahead(&request);
    else
        answer_and_free(&request);
    return h5_parent.state == TS_CHANNEL_SOUND;
}

int main(int count, char **words) {
    if (count != 2) {
        fputs("tshell starts this program when it needs it\n", stderr);
        return 2;
    }
    setenv("TSHELL_MODULE_DIR", dirname(words[1]), true);
    ts_helper_prepare();
    ts_channel_start(&h5_parent, TS_HELPER_SOCKET);
    h5_start_library();
    while (serve_one())
        continue;
    _exit(0); // with no clearing up, which a damaged file could turn into a loop
}
