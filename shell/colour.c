// Colour in what is being typed.
//
// Readline cannot colour its line, and a program that draws the line itself loses bracketed pasting
// and much else. So Readline draws as usual, and while it waits for the next key, the same
// characters are written over its own, in colour. The screen then still holds what Readline thinks
// it does. Whenever the layout is not the plain one, as in a search, nothing is written.
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include <readline/readline.h>

#include "shell/host.h"

// On the screen, from the start of the prompt.
typedef struct {
    int row, column;
} position;

typedef struct {
    int bytes, columns; // `bytes` is 0 for one that Readline shows in a form of its own
} character;

static character character_at(int at) {
    if (rl_line_buffer[at] == '\n')
        return (character){1, 0};
    wchar_t wide;
    size_t left = (size_t)(rl_end - at);
    size_t bytes = mbrtowc(&wide, rl_line_buffer + at, left, &(mbstate_t){0});
    if (bytes == 0 || bytes > left || wcwidth(wide) < 1)
        return (character){0, 0};
    return (character){(int)bytes, wcwidth(wide)};
}

static position next_row(position from) {
    return (position){from.row + 1, 0};
}

// A wide character is not split between rows.
static position start_of(character c, position free, int width) {
    return free.column + c.columns > width ? next_row(free) : free;
}

static position end_of(character c, position start, int width) {
    if (c.columns == 0 || start.column + c.columns == width)
        return next_row(start);
    return (position){start.row, start.column + c.columns};
}

static position first_position(void) {
    return (position){0, (int)strlen(rl_prompt)};
}

// False if the line is not all on the screen, or has a character that is shown as another.
static bool find_cursor(position *cursor, int width, int height) {
    position free = first_position();
    for (int at = 0; at < rl_end && free.row < height;) {
        character c = character_at(at);
        if (c.bytes == 0)
            return false;
        position start = start_of(c, free, width);
        if (at == rl_point)
            *cursor = start;
        free = end_of(c, start, width);
        at += c.bytes;
    }
    if (rl_point == rl_end)
        *cursor = free;
    return free.row < height;
}

static bool is_on(const char *variable) {
    const char *value = rl_variable_value(variable);
    return value && strcmp(value, "on") == 0;
}

static bool has_plain_layout(int width) {
    unsigned long busy = RL_STATE_ISEARCH | RL_STATE_NSEARCH | RL_STATE_NUMERICARG |
                         RL_STATE_COMPLETING | RL_STATE_MOREINPUT | RL_STATE_MULTIKEY;
    if (RL_ISSTATE(busy) || rl_display_prompt != rl_prompt || rl_mark_active_p())
        return false;
    return width > first_position().column && !is_on("horizontal-scroll-mode") &&
           !is_on("show-mode-in-prompt") && !is_on("mark-modified-lines");
}

static void move(FILE *out, int from_row, position to) {
    if (to.row < from_row)
        fprintf(out, "\033[%dA", from_row - to.row);
    if (to.row > from_row)
        fprintf(out, "\033[%dB", to.row - from_row);
    fputc('\r', out);
    if (to.column > 0)
        fprintf(out, "\033[%dC", to.column);
}

bool tsh_colour_is_possible(void) {
    int height, width;
    position cursor;
    rl_get_screen_size(&height, &width);
    return rl_end > 0 && has_plain_layout(width) && find_cursor(&cursor, width, height);
}

// The cursor is only moved between rows that are there, so nothing scrolls.
void tsh_colour_paint(const char *colours) {
    int height, width;
    rl_get_screen_size(&height, &width);
    position cursor = {0}, free = first_position();
    find_cursor(&cursor, width, height);
    FILE *out = rl_outstream;
    int row = cursor.row;
    char colour = '9';
    for (int at = 0; at < rl_end;) {
        character c = character_at(at);
        position start = start_of(c, free, width);
        if (at == 0 || start.row != row)
            move(out, row, start);
        row = start.row;
        if (colours[at] != colour)
            fprintf(out, "\033[3%cm", colours[at]);
        colour = colours[at];
        if (c.columns > 0)
            fwrite(rl_line_buffer + at, 1, (size_t)c.bytes, out);
        free = end_of(c, start, width);
        at += c.bytes;
    }
    fputs("\033[39m", out);
    move(out, row, cursor);
    fflush(out);
}
