#include "io/store/bucket/redo.h"

#include <string.h>
#include <time.h>

#include "base/heap.h"
#include "base/interrupt.h"
#include "io/store/fetch.h"
#include "io/store/flight.h"

static const char HEADING[] = "tshell bucket journal 1\n";

ts_status ts_bucket_place_find(const char *url, bool is_inside, ts_bucket_place *place) {
    *place = (ts_bucket_place){0};
    int length = (int)strlen(url);
    while (is_inside && url[length - 1] == '/')
        length--;
    const char *slash = strrchr(strstr(url, "://") + 3, '/');
    if (!is_inside && (!slash || !slash[1]))
        return ts_fail("that is no name for an object");
    place->folder = ts_heap_format("%.*s/", is_inside ? length : (int)(slash - url), url);
    place->name = ts_heap_format("%s", is_inside ? "" : slash + 1);
    return place->folder && place->name ? TS_OK : TS_FAILED;
}

void ts_bucket_place_free(ts_bucket_place *place) {
    free(place->folder);
    free(place->name);
}

char *ts_bucket_place_url(const ts_bucket_place *place, const char *key) {
    return ts_heap_format("%s%s", place->folder, key);
}

char *ts_bucket_place_side(const ts_bucket_place *place, const char *ending) {
    return ts_heap_format("%s.tshell-%s.%s", place->folder, place->name, ending);
}

bool ts_key_is_document(const char *key) {
    const char *slash = strrchr(key, '/'), *name = slash ? slash + 1 : key;
    return strcmp(name, "zarr.json") == 0 || strncmp(name, ".z", 2) == 0;
}

typedef struct {
    const ts_bucket_place *place;
    const ts_texts *keys;
} deleting;

static ts_status delete_one(void *context, int64_t number) {
    const deleting *d = context;
    char *url = ts_bucket_place_url(d->place, d->keys->items[number]);
    ts_status status = url ? ts_object_delete(url) : TS_FAILED;
    free(url);
    return status;
}

ts_status ts_bucket_delete_all(const ts_bucket_place *place, const ts_texts *keys) {
    return ts_in_flight(keys->count, 0, delete_one, &(deleting){place, keys});
}

// In this order, so that a reader who knows of no journal never sees a shape without its chunks.
typedef enum { CHUNKS, DELETIONS, INNER_DOCUMENTS, TOP_DOCUMENTS, PHASES } phase;

typedef struct {
    const ts_bucket_place *place;
    ts_lease *lease;
    const ts_texts *steps;
    int64_t recorded_at; // for the journal of another writer; or 0
    phase phase;
} redoing;

static phase phase_of(const char *key, const char *draft) {
    if (!*draft)
        return DELETIONS;
    if (!ts_key_is_document(key))
        return CHUNKS;
    return strchr(key, '/') ? INNER_DOCUMENTS : TOP_DOCUMENTS;
}

// What is newer than an old journal is either done already, or another program's.
static ts_status redo_at(const redoing *r, const char *url, const char *draft) {
    ts_object_facts facts = {0};
    TS_TRY(ts_lease_require(r->lease));
    if (r->recorded_at)
        TS_TRY(ts_object_look(url, &facts));
    if (facts.modified > r->recorded_at)
        return TS_OK;
    if (!*draft)
        return ts_object_delete(url);
    char *from = ts_bucket_place_url(r->place, draft);
    ts_status status = from ? ts_object_copy(from, url) : TS_FAILED;
    free(from);
    return status;
}

static ts_status redo_step(void *context, int64_t number) {
    const redoing *r = context;
    const char *key = r->steps->items[2 * number], *draft = r->steps->items[2 * number + 1];
    if (phase_of(key, draft) != r->phase)
        return TS_OK;
    char *url = ts_bucket_place_url(r->place, key);
    ts_status status = url ? redo_at(r, url, draft) : TS_FAILED;
    free(url);
    return status;
}

static ts_status redo(redoing r, const char *journal) {
    for (r.phase = CHUNKS; r.phase < PHASES; r.phase++)
        TS_TRY(ts_in_flight(r.steps->count / 2, 0, redo_step, &r));
    TS_TRY(ts_lease_require(r.lease));
    return ts_object_delete(journal);
}

static ts_status put_journal(const char *url, const ts_texts *steps) {
    ts_bytes text = {NULL, strlen(HEADING)};
    for (int i = 0; i < steps->count; i++)
        text.size += strlen(steps->items[i]) + 1;
    text.data = ts_heap_alloc(text.size + 1, 1);
    if (!text.data)
        return TS_FAILED;
    char *at = stpcpy(text.data, HEADING);
    for (int i = 0; i < steps->count; i++)
        at = stpcpy(at, steps->items[i]) + 1;
    ts_status status = ts_object_put(&(ts_object_write){url}, text);
    free(text.data);
    return status;
}

ts_status ts_redo_commit(const ts_bucket_place *place, ts_lease *lease, const ts_texts *steps,
                         bool *is_recorded) {
    TS_TRY(ts_lease_verify(lease));
    TS_TRY(ts_interrupt_check());
    char *journal = ts_bucket_place_side(place, "journal");
    if (!journal)
        return TS_FAILED;
    bool was_masked = ts_interrupt_mask(true);
    ts_status status = put_journal(journal, steps);
    // One that has failed may have arrived all the same. Deleting it would race with that.
    *is_recorded = true;
    if (status)
        ts_error_prefix("the change may have been recorded, and the next opening or save tells");
    else if ((status = redo((redoing){place, lease, steps}, journal)))
        ts_error_prefix("the change is recorded, and the next opening or save will finish it");
    ts_interrupt_mask(was_masked);
    free(journal);
    return status;
}

// Whoever could write the journal must not thereby reach objects that are none of the target's.
static bool is_own_step(const ts_bucket_place *place, const char *key, const char *draft) {
    size_t length = strlen(place->name), start = strlen(".tshell-");
    bool is_own_draft = strncmp(draft, ".tshell-", start) == 0 &&
                        strncmp(draft + start, place->name, length) == 0 &&
                        strncmp(draft + start + length, ".part/", strlen(".part/")) == 0;
    bool climbs = strncmp(key, "../", 3) == 0 || strstr(key, "/../") || strstr(draft, "/../");
    return *key && !climbs && strncmp(key, place->name, length) == 0 && (!*draft || is_own_draft);
}

static ts_status parse_journal(const ts_bucket_place *place, ts_bytes text, ts_texts *steps) {
    bool is_sound = strncmp(text.data, HEADING, strlen(HEADING)) == 0;
    for (size_t at = strlen(HEADING); is_sound && at < text.size; at += strlen(text.data + at) + 1)
        TS_TRY(ts_texts_add(steps, ts_heap_format("%s", text.data + at)));
    is_sound = is_sound && steps->count % 2 == 0;
    for (int i = 0; is_sound && i < steps->count; i += 2)
        is_sound = is_own_step(place, steps->items[i], steps->items[i + 1]);
    return is_sound ? TS_OK : ts_fail("its journal is damaged, or from a later tshell");
}

// Those who may not list the bucket are denied a journal that is not there.
static ts_status fetch_journal(const char *url, int64_t size, ts_bytes *text, ts_http_file *file) {
    return ts_fetch(url, 0, size, text, file) && !file->is_denied ? TS_FAILED : TS_OK;
}

static ts_status finish_journal(const ts_bucket_place *place, ts_lease *lease, bool *was_there) {
    char *url = ts_bucket_place_side(place, "journal");
    ts_bytes text = {0};
    ts_http_file file;
    ts_texts steps = {0};
    ts_status status = url ? fetch_journal(url, -1, &text, &file) : TS_FAILED;
    *was_there = text.data != NULL;
    if (text.data)
        status = parse_journal(place, text, &steps);
    if (text.data && status == TS_OK)
        status = redo((redoing){place, lease, &steps, TS_MAX(file.modified, 1)}, url);
    ts_texts_free(&steps);
    free(text.data);
    free(url);
    return status;
}

static ts_status delete_drafts(const ts_bucket_place *place) {
    ts_bucket_place drafts = {ts_bucket_place_side(place, "part/")};
    ts_texts keys = {0};
    ts_status status = drafts.folder ? ts_objects_list(drafts.folder, true, &keys) : TS_FAILED;
    if (status == TS_OK)
        status = ts_bucket_delete_all(&drafts, &keys);
    ts_texts_free(&keys);
    ts_bucket_place_free(&drafts);
    return status;
}

// Such as v/c/0/1 or v/0.1, and v/c for an array of one element.
static bool is_chunk_key(const char *key) {
    const char *name = strrchr(key, '/');
    return name && name[1] &&
           (strcmp(name, "/c") == 0 || !name[1 + strspn(name + 1, "0123456789.")]);
}

// The store had no objects when its writer began. If it has metadata now, it is another program's.
static ts_status delete_new_store(const ts_bucket_place *place) {
    ts_texts all = {0}, chunks = {0};
    ts_status status = ts_objects_list(place->folder, true, &all);
    bool is_ours = true;
    for (int i = 0; status == TS_OK && i < all.count; i++) {
        is_ours = is_ours && !ts_key_is_document(all.items[i]);
        if (is_chunk_key(all.items[i]))
            status = ts_texts_add(&chunks, ts_heap_format("%s", all.items[i]));
    }
    if (status == TS_OK && is_ours)
        status = ts_bucket_delete_all(place, &chunks);
    ts_texts_free(&chunks);
    ts_texts_free(&all);
    return status;
}

static ts_status recover(const ts_bucket_place *place, ts_lease *lease, ts_leftovers found) {
    bool had_journal;
    TS_TRY(finish_journal(place, lease, &had_journal));
    if (had_journal || found != TS_LEFT_NOTHING)
        TS_TRY(delete_drafts(place));
    if (found == TS_LEFT_NEW_STORE && !*place->name)
        TS_TRY(delete_new_store(place));
    return ts_lease_declare(lease, TS_LEFT_DRAFTS);
}

ts_lease *ts_redo_take_turn(const ts_bucket_place *place) {
    char *url = ts_bucket_place_side(place, "lock");
    ts_leftovers found;
    ts_lease *lease = url ? ts_lease_take(url, &found) : NULL;
    free(url);
    if (!lease || recover(place, lease, found) == TS_OK)
        return lease;
    ts_error_prefix("cannot look for an earlier change that was cut short, or finish it");
    ts_lease_end(lease, false);
    return NULL;
}

static ts_status settle(const ts_bucket_place *place, const char *journal, const char *lock,
                        bool *had_journal) {
    for (bool is_held = true; is_held; nanosleep(&(struct timespec){0, 100000000}, NULL)) {
        ts_bytes start;
        TS_TRY(fetch_journal(journal, 1, &start, &(ts_http_file){0}));
        if (!start.data)
            return TS_OK;
        free(start.data);
        *had_journal = true;
        TS_TRY(ts_lease_is_held(lock, &is_held));
    }
    ts_lease *lease = ts_redo_take_turn(place);
    if (!lease)
        return ts_fail_within("a change was cut short, and someone who may write must open it");
    ts_lease_end(lease, true);
    return TS_OK;
}

ts_status ts_redo_settle(const char *url, bool is_inside, bool *had_journal) {
    ts_bucket_place place;
    char *journal = NULL, *lock = NULL;
    *had_journal = false;
    if (ts_bucket_place_find(url, is_inside, &place) == TS_OK) {
        journal = ts_bucket_place_side(&place, "journal");
        lock = ts_bucket_place_side(&place, "lock");
    }
    ts_status status = journal && lock ? settle(&place, journal, lock, had_journal) : TS_FAILED;
    free(lock);
    free(journal);
    ts_bucket_place_free(&place);
    return status;
}
