#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/size.h"
#include "base/system.h"
#include "cli/cli.h"

static int log_level = WEIR_LOG_INFO;
static bool json, terminal, status_shown;

const Log console = {console_log};

void console_start(const Call *call) {
    json = is_on(call, OPTION_JSON);
    log_level = is_on(call, OPTION_QUIET)     ? WEIR_LOG_WARNING
                : is_on(call, OPTION_VERBOSE) ? WEIR_LOG_DEBUG
                                              : WEIR_LOG_INFO;
    terminal = isatty(STDERR_FILENO);
}

void console_clear_status(void) {
    if (status_shown) fputs("\r\033[K", stderr);
    status_shown = false;
}

void console_status(const char *format, ...) {
    if (!terminal || log_level < WEIR_LOG_INFO) return;
    char line[256];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    struct winsize window;
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1 ? window.ws_col : 80;
    fprintf(stderr, "\r%.*s\033[K", columns - 1, line); /* a line that wrapped could not be replaced */
    status_shown = true;
}

/* Messages quote names from files and servers, which must not be able to steer the terminal. */
static void print_line(const char *prefix, const char *line) {
    console_clear_status();
    Buffer safe = {0};
    for (const char *c = line; *c; c++)
        buffer_add_byte(&safe, (*c >= 0 && *c < ' ' && *c != '\n') || *c == 0x7F ? '?' : *c);
    fprintf(stderr, "%s%s\n", prefix, safe.failed ? "out of memory" : buffer_str(&safe).data);
    buffer_free(&safe);
}

void console_log(void *user, int level, const char *line) {
    (void)user;
    if (level <= log_level) print_line(level == WEIR_LOG_WARNING ? "weir: warning: " : "weir: ", line);
}

bool console_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    enum { BAR = 20 };
    static struct {
        uint64_t task, done_at_start;
        double started, shown;
    } state;
    (void)user;
    if (total == 0) return !interrupted;
    double now = system_seconds();
    uint64_t task = str_hash(str_from(what));
    if (task != state.task || done < state.done_at_start) {
        state.task = task;
        state.done_at_start = done;
        state.started = state.shown = now;
    }
    if (now - state.shown >= (terminal ? 0.1 : 10)) {
        state.shown = now;
        double rate = (double)(done - state.done_at_start) / (now - state.started),
               share = (double)MIN(done, total) / (double)total;
        char figures[96];
        int left = rate > 0 ? (int)MIN((1 - share) * (double)total / rate, 359999) : 0,
            filled = (int)(share * BAR);
        snprintf(figures, sizeof figures, "%3.0f%% of %.2f GB, %.0f MB/s, %d:%02d left", 100 * share,
                 (double)total / 1e9, rate / 1e6, left / 60, left % 60);
        if (terminal)
            console_status("[%.*s%*s] %s  %s", filled, "####################", BAR - filled, "", figures,
                           what);
        else
            log_line(&console, LOG_INFO, "%s: %s", what, figures);
    }
    if (done >= total) console_clear_status();
    return !interrupted;
}

static int report_failure(const weir_error *failure) {
    print_line("weir: error: ", failure->message);
    print_line("      ", failure->remedy);
    if (json) {
        Buffer out = {0};
        report_open(&out, NULL, '{');
        report_open(&out, "error", '{');
        report_text(&out, "code", str_from(failure->code));
        report_text(&out, "message", str_from(failure->message));
        report_text(&out, "remedy", str_from(failure->remedy));
        if (failure->need_bytes) report_count(&out, "need_bytes", failure->need_bytes);
        report_close(&out, '}');
        report_print(&out, '}');
    }
    return failure->status == WEIR_INVALID_ARGUMENT ? EXIT_WRONG_CALL : EXIT_FAILURE;
}

int report_library_error(void) {
    return report_failure(weir_last_error());
}

int report_error(const Error *error) {
    return report_failure(&(weir_error){(weir_status)error->code, error_name(error->code), error->message,
                                        error_remedy(error), error->need_bytes});
}

int report_out_of_memory(void) {
    Error error;
    (void)fail_memory(&error);
    return report_error(&error);
}

volatile sig_atomic_t interrupted;
static _Atomic(weir_session *) to_cancel;

static void on_interrupt(int number) {
    (void)number;
    weir_session *session = atomic_load(&to_cancel);
    interrupted = 1;
    if (session) weir_session_cancel(session);
}

void catch_interrupts(weir_session *session) {
    atomic_store(&to_cancel, session);
    interrupted = 0;
    /* Not restarting, so that Ctrl-C also ends a wait for a line. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

void report_tokens(Buffer *out, const char *key, const int32_t *tokens, size_t count) {
    report_open(out, key, '[');
    for (size_t i = 0; i < count; i++) report_count(out, NULL, (uint64_t)tokens[i]);
    report_close(out, ']');
}

void report_print(Buffer *out, char bracket) {
    if (bracket) report_close(out, bracket);
    if (out->failed) {
        fputs("weir: error: out of memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    console_clear_status();
    puts(out->data);
    buffer_free(out);
}
