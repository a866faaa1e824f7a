#include "io/store/unfinished.h"

#include <unistd.h>

#include "base/heap.h"
#include "io/store/staged.h"

// A journal may have come in an archive, so it is not trusted to stay inside the folder.
static ts_status read_items(ts_staging *s, const ts_journal *journal) {
    int64_t at = TS_JOURNAL_BODY, size = lseek(journal->descriptor, 0, SEEK_END);
    while (s->count < journal->header.count) {
        struct ts_staged_facts facts;
        if (size - at < (int64_t)sizeof facts)
            return ts_journal_fail_damaged(&s->place);
        TS_TRY(ts_file_read(journal->descriptor, at, &facts, sizeof facts));
        at += (int64_t)sizeof facts;
        if (facts.key_length < 1 || facts.key_length > TS_MIN(size - at, PATH_MAX))
            return ts_journal_fail_damaged(&s->place);
        ts_staged *item = TS_APPEND(s->items, s->count);
        if (!item)
            return TS_FAILED;
        *item = (ts_staged){ts_heap_zeros((size_t)facts.key_length + 1, 1), facts};
        if (!item->key ||
            ts_file_read(journal->descriptor, at, item->key, (size_t)facts.key_length))
            return TS_FAILED;
        at += facts.key_length;
        if (!ts_staged_stays_inside(s, s->count - 1))
            return ts_journal_fail_damaged(&s->place);
    }
    return TS_OK;
}

typedef struct {
    bool is_done, is_waiting; // neither, once it has been taken back
    bool is_overtaken;        // by another program, which has written or removed its target
    bool is_restored;         // by such a program, to what it was before
    bool is_rewritten; // perhaps with the very bytes that we wrote, which only its time tells
} item_state;

static ts_status examine(const ts_staging *s, int number, item_state *state) {
    const struct ts_staged_facts *facts = &s->items[number].facts;
    ts_item_paths paths = ts_staged_paths(s, number);
    bool has_aside = ts_path_exists(paths.aside.text), is_as_left;
    state->is_waiting = ts_path_exists(paths.staged.text);
    state->is_done = !state->is_waiting && has_aside == (facts->had_old != 0);
    state->is_rewritten = state->is_done && facts->new_modified != 0 &&
                          ts_staged_modified(paths.target.text) != facts->new_modified;
    if (!ts_path_exists(paths.target.text)) {
        is_as_left = state->is_waiting && (has_aside || !facts->had_old);
    } else if (facts->is_folder) {
        is_as_left = state->is_done ? !state->is_rewritten : facts->had_old && !has_aside;
    } else {
        uint64_t found;
        TS_TRY(ts_staged_fingerprint(paths.target.text, &found));
        if (state->is_done)
            is_as_left = found == facts->new_fingerprint;
        else
            is_as_left = facts->had_old && found == facts->old_fingerprint;
        state->is_restored =
            state->is_done && !is_as_left && facts->had_old && found == facts->old_fingerprint;
    }
    state->is_overtaken = !is_as_left;
    return TS_OK;
}

// The other program has built on the part of a store that was in place, so the rest must follow.
static ts_status finish_waiting(const ts_staging *s, const item_state *states) {
    for (int i = 0; i < s->count; i++) {
        ts_item_paths paths = ts_staged_paths(s, i);
        if (states[i].is_waiting && ts_path_exists(paths.aside.text))
            TS_TRY(ts_file_rename(paths.staged.text, paths.target.text));
        else if (states[i].is_waiting)
            TS_TRY(ts_staged_put_in_place(s, i));
    }
    ts_staged_sync_folders(s);
    return TS_OK;
}

static ts_status take_back_untouched(const ts_staging *s, const item_state *states) {
    for (int i = s->count - 1; i >= 0; i--)
        if (!states[i].is_overtaken && !states[i].is_rewritten)
            TS_TRY(ts_staged_take_back(s, i));
    ts_staged_sync_folders(s);
    return TS_OK;
}

// Whether another program has changed one of our new objects in a store, and may count on others.
static bool may_be_built_upon(const ts_staging *s, const item_state *states) {
    bool has_changed_one = false;
    bool has_left_one = false;
    for (const item_state *state = states; state < states + s->count; state++) {
        has_changed_one |= state->is_done && state->is_overtaken && !state->is_restored;
        has_left_one |= state->is_done && !state->is_overtaken && !state->is_rewritten;
    }
    return !*s->place.name && has_changed_one && has_left_one;
}

static ts_status settle_items(const ts_staging *s, item_state *states) {
    // Nobody builds on half of a model: a program that has written one file has written them all.
    bool can_finish = !*s->place.name;
    bool all_done = true, overtook_done = false, overtook_other = false;
    for (int i = 0; i < s->count; i++) {
        TS_TRY(examine(s, i, &states[i]));
        all_done &= states[i].is_done;
        can_finish &= (states[i].is_done || states[i].is_waiting) && !states[i].is_restored;
        overtook_done |= states[i].is_overtaken && states[i].is_done;
        overtook_other |= states[i].is_overtaken && !states[i].is_done;
    }
    if (all_done)
        return TS_OK;
    if (!overtook_done && !overtook_other)
        return ts_staged_take_all_back(s);
    if (!overtook_other && can_finish)
        return finish_waiting(s, states);
    if (may_be_built_upon(s, states))
        return ts_fail("another program has written there since, and may have built on a half of "
                       "the change. Check that the arrays agree in length and values, and then "
                       "remove %s to use the store as it is",
                       ts_place_side(&s->place, "journal").text);
    if (overtook_done)
        ts_journal_note_overtaken(&s->place);
    return take_back_untouched(s, states);
}

ts_status ts_unfinished_settle(const ts_journal *journal, const ts_place *place) {
    struct stat draft;
    if (!journal->header.is_sealed)
        return TS_OK;
    if (lstat(ts_place_side(place, "part").text, &draft) || !S_ISDIR(draft.st_mode))
        return ts_journal_fail_damaged(place);
    ts_staging s = {.place = *place};
    s.folder_access = ts_access_of(ts_place_target(place).text);
    item_state *states =
        read_items(&s, journal) ? NULL : ts_heap_zeros((size_t)s.count, sizeof *states);
    ts_status status = states ? settle_items(&s, states) : TS_FAILED;
    free(states);
    ts_staged_free_all(&s);
    return status;
}
