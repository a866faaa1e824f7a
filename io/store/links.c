#include "io/store/links.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WAY_TO_SHOWN TS_SIDE_PREFIX ".part/shown/"

static ts_path in_draft(const ts_place *place, const char *name) {
    return ts_path_format("%s/%s", ts_place_side(place, "part").text, name);
}

static ts_path numbered(const ts_place *place, const char *start, int number) {
    return in_draft(place, ts_path_format("%s%d", start, number).text);
}

static ts_path object_at(const ts_place *place, const char *key) {
    return ts_path_format("%s/%s", place->folder, key);
}

// It is relative, so that the store may be moved or copied.
static ts_path link_text(int number, const char *key) {
    ts_path text = ts_path_format(WAY_TO_SHOWN "%d", number);
    for (const char *slash = key; (slash = strchr(slash, '/')); slash++)
        text = ts_path_format("../%s", text.text);
    return text;
}

// Empty for what is no link.
static ts_path read_link(const char *path) {
    ts_path text;
    ssize_t length = readlink(path, text.text, sizeof text.text - 1);
    text.text[TS_MAX(length, 0)] = 0;
    return text;
}

static ts_status fail_unless_lacking(bool *is_possible) {
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS && errno != EMLINK)
        return ts_file_fail_system();
    *is_possible = false;
    return TS_OK;
}

ts_status ts_links_begin(const ts_place *place, const ts_access *access, bool *is_possible) {
    if (symlink("new", in_draft(place, "next").text))
        return fail_unless_lacking(is_possible);
    TS_TRY(ts_access_create_folder(access, in_draft(place, "new").text));
    return ts_access_create_folder(access, in_draft(place, "old").text);
}

ts_status ts_links_prepare(const ts_place *place, int number, const char *key, bool *is_possible) {
    if (link(object_at(place, key).text, numbered(place, "old/", number).text) && errno != ENOENT)
        return fail_unless_lacking(is_possible);
    if (symlink(link_text(number, key).text, numbered(place, "link-", number).text))
        return ts_file_fail_system();
    return TS_OK;
}

ts_status ts_links_show_old(const ts_place *place, const ts_access *access) {
    if (symlink("old", in_draft(place, "shown").text))
        return ts_file_fail_system();
    int sign = ts_access_create_file(access, in_draft(place, "by-links").text);
    if (sign < 0)
        return ts_file_fail_system();
    close(sign);
    ts_folder_sync(in_draft(place, "old").text);
    ts_folder_sync(ts_place_side(place, "part").text);
    return TS_OK;
}

// Our readers tell a new object by the time of its inode's last change, which must therefore come
// after the journal's seal. Switching a link does not set that time, but a new time of access does.
ts_status ts_links_put(const ts_place *place, int number, const char *key) {
    const struct timespec accessed_now[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    if (utimensat(AT_FDCWD, numbered(place, "", number).text, accessed_now, 0))
        return ts_file_fail_system();
    TS_TRY(ts_file_rename(numbered(place, "", number).text, numbered(place, "new/", number).text));
    return ts_file_rename(numbered(place, "link-", number).text, object_at(place, key).text);
}

ts_status ts_links_show_new(const ts_place *place) {
    ts_folder_sync(in_draft(place, "new").text);
    TS_TRY(ts_file_rename(in_draft(place, "next").text, in_draft(place, "shown").text));
    ts_folder_sync(ts_place_side(place, "part").text);
    return TS_OK;
}

static bool is_our_link(const ts_place *place, int number, const char *key) {
    return strcmp(read_link(object_at(place, key).text).text, link_text(number, key).text) == 0;
}

// A link that shows nothing stands for an object that is missing.
static ts_status move_to_object(const char *file, const char *object) {
    if (ts_path_exists(file))
        return ts_file_rename(file, object);
    if (errno != ENOENT || unlink(object))
        return ts_file_fail_system();
    return TS_OK;
}

ts_status ts_links_replace(const ts_place *place, int number, const char *key) {
    if (!is_our_link(place, number, key))
        return TS_OK;
    ts_path shown = numbered(place, "shown/", number);
    ts_path second_name = numbered(place, "link-", number);
    if (link(shown.text, second_name.text) == 0 &&
        rename(second_name.text, object_at(place, key).text) == 0)
        return TS_OK;
    return move_to_object(shown.text, object_at(place, key).text); // which needs no room
}

void ts_links_forget(const ts_place *place, int number) {
    unlink(numbered(place, "shown/", number).text);
}

static bool is_real_folder(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

// A draft may have come in an archive, so it must not show anything outside itself.
bool ts_links_are_in_use(const ts_place *place) {
    if (*place->name || !is_real_folder(ts_place_side(place, "part").text))
        return false;
    ts_path shown = read_link(in_draft(place, "shown").text);
    bool is_ours = strcmp(shown.text, "old") == 0 || strcmp(shown.text, "new") == 0;
    return is_ours && is_real_folder(in_draft(place, shown.text).text);
}

bool ts_links_were_lost(const ts_place *place) {
    return !*place->name && ts_path_exists(in_draft(place, "by-links").text);
}

ts_status ts_links_require_followed(const ts_place *place) {
    if (is_real_folder(in_draft(place, "shown").text))
        return TS_OK;
    return ts_fail("it was copied without its symbolic links, so some of its objects are only in "
                   "%s. Open the original with tshell, and then copy it again",
                   ts_place_side(place, "part").text);
}

static ts_status recover_object(const ts_place *place, const char *key, bool *has_changed) {
    ts_path text = read_link(object_at(place, key).text);
    const char *way = strstr(text.text, WAY_TO_SHOWN);
    if (!way)
        return TS_OK;
    int number = (int)strtol(way + strlen(WAY_TO_SHOWN), NULL, 10);
    if (!is_our_link(place, number, key))
        return TS_OK;
    *has_changed = true;
    return move_to_object(numbered(place, "shown/", number).text, object_at(place, key).text);
}

// The prefix is empty, or ends in a slash.
static ts_status recover_below(const ts_place *place, const char *prefix, bool *has_changed) {
    DIR *folder = opendir(object_at(place, prefix).text);
    if (!folder)
        return ts_file_fail_system();
    ts_status status = TS_OK;
    bool has_changed_here = false;
    for (const struct dirent *entry; status == TS_OK && (entry = readdir(folder));) {
        if (ts_place_hides(entry->d_name))
            continue;
        ts_path key = ts_path_format("%s%s", prefix, entry->d_name);
        if (is_real_folder(object_at(place, key.text).text))
            status = recover_below(place, ts_path_format("%s/", key.text).text, &has_changed_here);
        else
            status = recover_object(place, key.text, &has_changed_here);
    }
    closedir(folder);
    if (has_changed_here) {
        *has_changed = true;
        ts_folder_sync(object_at(place, prefix).text);
        rmdir(object_at(place, prefix).text); // if it was made for links alone
    }
    return status;
}

ts_status ts_links_recover(const ts_place *place) {
    bool has_changed = false;
    return recover_below(place, "", &has_changed);
}
