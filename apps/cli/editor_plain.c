#include <errno.h>
#include <stdio.h>

#include "cli/editor.h"

void editor_open(void) {}

void editor_close(void) {}

LineStatus editor_read(const char *prompt, Buffer *line) {
    fputs(prompt, stderr);
    clearerr(stdin);
    for (int c; (c = getchar()) != EOF;) {
        buffer_add_byte(line, (char)c);
        if (c == '\n') return LINE_READ;
    }
    return ferror(stdin) && errno == EINTR ? LINE_INTERRUPTED : LINE_END;
}
