#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/editor.h"

static EditLine *editor;
static History *past;
static const char *current_prompt;

static const char *give_prompt(EditLine *unused) {
    (void)unused;
    return current_prompt;
}

/* A terminal brackets a paste, so that its line ends can be taken as text rather than as Enter. */
static unsigned char take_paste(EditLine *e, int key) {
    static const wchar_t end[] = L"[201~";
    (void)key;
    for (wchar_t c[2] = {0}, previous = 0; el_wgetc(e, c) == 1; previous = c[0]) {
        if (c[0] == L'\033') {
            size_t matched = 0;
            while (end[matched] && el_wgetc(e, c) == 1 && c[0] == end[matched]) matched++;
            if (!end[matched]) break;
        } else if (c[0] != L'\n' || previous != L'\r') {
            el_winsertstr(e, c[0] == L'\r' ? L"\n" : c);
        }
    }
    return CC_REFRESH;
}

void editor_open(void) {
    /* Models read UTF-8, and a container often has no locale at all. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    editor = el_init("weir", stdin, isatty(STDOUT_FILENO) ? stdout : stderr, stderr);
    past = history_init();
    if (!editor || !past) return;
    HistEvent event;
    history(past, &event, H_SETSIZE, 500);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_PROMPT, give_prompt);
    el_set(editor, EL_HIST, history, past);
    el_set(editor, EL_SIGNAL, 1);
    el_set(editor, EL_ADDFN, "weir-paste", "Insert a bracketed paste", take_paste);
    el_set(editor, EL_BIND, "\\e[200~", "weir-paste", NULL);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_source(editor, NULL);
}

void editor_close(void) {
    if (past) history_end(past);
    if (editor) el_end(editor);
}

static void bracket_pastes(bool on) {
    if (isatty(STDERR_FILENO)) fputs(on ? "\033[?2004h" : "\033[?2004l", stderr);
}

LineStatus editor_read(const char *prompt, Buffer *line) {
    if (!editor || !past) return LINE_END;
    current_prompt = prompt;
    int count = 0;
    el_set(editor, EL_PREP_TERM, 1); /* before the prompt shows, or a quick Ctrl-D would be lost */
    bracket_pastes(true);
    const char *text = el_gets(editor, &count);
    bool was_interrupted = count < 0 && errno == EINTR;
    bracket_pastes(false);
    if (!text || count <= 0) return was_interrupted ? LINE_INTERRUPTED : LINE_END;
    HistEvent event;
    if (str_trim(str_from(text)).size) history(past, &event, H_ENTER, text);
    buffer_add(line, str_from(text));
    return LINE_READ;
}
