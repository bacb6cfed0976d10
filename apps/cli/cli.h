/* What the commands share. Each returns the program's exit status, and has reported its own failure. */
#pragma once

#include <signal.h>

#include "base/report.h"
#include "cli/options.h"
#include "weir.h"

enum { EXIT_WRONG_CALL = 2 };

int command_run(const Call *call);
int command_serve(const Call *call);
int command_plan(const Call *call);
int command_probe(const Call *call);
int command_describe(const Call *call);
int command_pull(const Call *call);
int command_list(const Call *call);
int command_rm(const Call *call);
int command_convert(const Call *call);
int command_embed(const Call *call);
int command_tokenize(const Call *call);
int command_logits(const Call *call);
int command_perplexity(const Call *call);
int command_bench(const Call *call);

static inline bool is_on(const Call *call, OptionId option) {
    return call->settings[option].on;
}

/* console.c: logs, progress, failures and JSON results. */

void console_start(const Call *call);
weir_log_fn console_log;
weir_progress_fn console_progress;
/* A line that the next output replaces. Only a terminal shows it. */
void console_status(const char *format, ...) PRINTF_LIKE(1, 2);
void console_clear_status(void);
extern const Log console;

/* These print the failure, as JSON if that was asked for, and return its exit status. */
int report_error(const Error *error);
int report_library_error(void);
int report_out_of_memory(void);

/* From here on Ctrl-C sets `interrupted`, and cancels `session` if there is one, instead of ending the
 * program. */
void catch_interrupts(weir_session *session);
extern volatile sig_atomic_t interrupted;

void report_tokens(Buffer *out, const char *key, const int32_t *tokens, size_t count);
/* Closes the outermost bracket, unless it is 0, then prints the line and frees it. */
void report_print(Buffer *out, char bracket);

/* setup.c: from options and the environment to the library's terms. */

/* Hugging Face's usual settings. */
const weir_store_options *store_from_environment(void);
weir_model_options model_options(const Call *call);
/* Adds --chat-template to `chosen`. Returns an exit status. */
int open_model(const Call *call, weir_model_options chosen, weir_model **model);
/* Reads a file, or standard input for "-", as it is. */
bool read_bytes(const char *path, Buffer *bytes, Error *error);
/* The same, for UTF-8 that a person saved: it drops a byte-order mark, and the CR of CRLF. */
bool read_text(const char *path, Buffer *text, Error *error);
/* A text as a model reads it without a template: after its first token, if it has one. The caller frees the
 * ids with mem_free. Returns an exit status. */
int tokenize_plain(const weir_model *model, Str text, int32_t **tokens, size_t *count);

/* ranks.c. Under mpirun, with a model to split, rank 0 runs the command and the others assist it. */
int run_on_ranks(const Call *call, int (*command)(const Call *));
extern const weir_ranks *job_ranks; /* or NULL */

/* template.c. Leaves `text->data` NULL without --chat-template. Returns an exit status. */
int read_chat_template(const Call *call, Buffer *text);
