/* weir perplexity: the text is cut into windows, each read from an empty context, and every token but a
 * window's first is scored. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/size.h"
#include "cli/cli.h"

enum { ROWS = 128 };

typedef struct Reader {
    weir_model *model;
    weir_session *session;
    float *logits; /* [ROWS][vocabulary] */
} Reader;

typedef struct Totals {
    size_t tokens, agreements;
    double surprise, lossless_surprise, divergence;
} Totals;

static int reader_open(Reader *reader, const Call *call, weir_model_options how) {
    how.max_logit_rows = ROWS;
    int status = open_model(call, how, &reader->model);
    if (status) return status;
    if (weir_session_open(reader->model, &reader->session) != WEIR_OK) return report_library_error();
    reader->logits = mem_alloc((size_t)ROWS * weir_model_get_info(reader->model)->vocabulary, sizeof(float));
    if (reader->logits) return EXIT_SUCCESS;
    report_out_of_memory();
    return EXIT_FAILURE;
}

static void reader_close(Reader *reader) {
    mem_free(reader->logits);
    weir_session_close(reader->session);
    weir_model_close(reader->model);
}

/* Returns the log of the softmax's denominator. */
static double log_total(const float *logits, size_t count, size_t *best) {
    *best = 0;
    for (size_t i = 1; i < count; i++)
        if (logits[i] > logits[*best]) *best = i;
    double total = 0;
    for (size_t i = 0; i < count; i++) total += exp((double)logits[i] - logits[*best]);
    return logits[*best] + log(total);
}

static void score_row(const float *logits, const float *lossless, size_t count, int32_t next,
                      Totals *totals) {
    size_t best, lossless_best;
    double total = log_total(logits, count, &best);
    totals->tokens++;
    totals->surprise += total - logits[next];
    if (!lossless) return;
    double lossless_total = log_total(lossless, count, &lossless_best);
    totals->lossless_surprise += lossless_total - lossless[next];
    totals->agreements += best == lossless_best;
    for (size_t i = 0; i < count; i++) {
        double log_p = lossless[i] - lossless_total;
        totals->divergence += exp(log_p) * (log_p - (logits[i] - total));
    }
}

static int score_window(Reader *readers, size_t reader_count, const int32_t *tokens, size_t count,
                        Totals *totals) {
    size_t vocabulary = weir_model_get_info(readers->model)->vocabulary;
    for (size_t i = 0; i < reader_count; i++) weir_session_reset(readers[i].session);
    for (size_t done = 0; done + 1 < count; done += ROWS) {
        size_t rows = MIN(ROWS, count - 1 - done);
        for (size_t i = 0; i < reader_count; i++)
            if (weir_session_feed(readers[i].session, tokens + done, rows, readers[i].logits) != WEIR_OK)
                return report_library_error();
        for (size_t row = 0; row < rows; row++)
            score_row(readers[0].logits + row * vocabulary,
                      reader_count > 1 ? readers[1].logits + row * vocabulary : NULL, vocabulary,
                      tokens[done + row + 1], totals);
    }
    return EXIT_SUCCESS;
}

static bool check_text(const weir_model_info *info, const int32_t *tokens, size_t count, Error *error) {
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= info->vocabulary)
            return fail(error, ERROR_BAD_MODEL, "the tokenizer gave token %d, which the model does not have",
                        tokens[i]);
    return count > 1 ||
           fail(error, ERROR_INVALID_ARGUMENT, "the text is too short to score: it takes two tokens");
}

static int score_text(Reader *readers, size_t reader_count, Str text, size_t window, Totals *totals) {
    const weir_model_info *info = weir_model_get_info(readers->model);
    int32_t *tokens = NULL;
    size_t count = 0;
    Error error;
    int status = tokenize_plain(readers->model, text, &tokens, &count);
    if (!status && !check_text(info, tokens, count, &error)) status = report_error(&error);
    /* Each window starts on the last token of the one before, or on the model's first token in its place. */
    for (size_t start = 0; !status && start + 1 < count; start += window - 1) {
        if (info->first_token >= 0) tokens[start] = info->first_token;
        console_status("Scoring: %zu of %zu tokens", start, count);
        status = score_window(readers, reader_count, tokens + start, MIN(window, count - start), totals);
    }
    console_clear_status();
    mem_free(tokens);
    return status;
}

static void print_totals(const Call *call, const Totals *totals, size_t window) {
    double tokens = (double)totals->tokens, perplexity = exp(totals->surprise / tokens);
    double lossless = exp(totals->lossless_surprise / tokens), divergence = totals->divergence / tokens;
    double agreement = (double)totals->agreements / tokens;
    bool compared = is_on(call, OPTION_AGAINST_LOSSLESS);
    if (!is_on(call, OPTION_JSON)) {
        printf("Perplexity %.4f over %zu tokens, in windows of %zu\n", perplexity, totals->tokens, window);
        if (compared)
            printf("Lossless perplexity %.4f, mean KL divergence %.6f, top-1 agreement %.2f%%\n", lossless,
                   divergence, 100 * agreement);
        return;
    }
    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_number(&out, "perplexity", perplexity);
    report_count(&out, "tokens", totals->tokens);
    report_count(&out, "window", window);
    if (compared) {
        report_number(&out, "lossless_perplexity", lossless);
        report_number(&out, "mean_kl", divergence);
        report_number(&out, "top1_agreement", agreement);
    }
    report_print(&out, '}');
}

int command_perplexity(const Call *call) {
    Reader readers[2] = {0};
    size_t reader_count = is_on(call, OPTION_AGAINST_LOSSLESS) ? 2 : 1,
           window = call->settings[OPTION_WINDOW].integer;
    weir_model_options how = model_options(call);
    if (!how.max_context && call->settings[OPTION_WINDOW].given) how.max_context = window;
    Buffer text = {0};
    Error error;
    int status = read_text(call->settings[OPTION_INPUT].text, &text, &error)
                     ? reader_open(&readers[0], call, how)
                     : report_error(&error);
    if (!status) window = MAX(MIN(window, weir_model_get_info(readers->model)->max_context), 2);
    if (!status && reader_count > 1) {
        weir_model_options lossless = {sizeof lossless,
                                       how.store,
                                       how.file,
                                       how.log,
                                       .numerics = WEIR_NUMERICS_LOSSLESS,
                                       .host_context = WEIR_NONE,
                                       .threads = how.threads,
                                       .max_context = window,
                                       .rope_yarn_factor = how.rope_yarn_factor};
        status = reader_open(&readers[1], call, lossless);
    }
    Totals totals = {0};
    bool ready = readers[0].logits && readers[reader_count - 1].logits;
    if (ready) status = score_text(readers, reader_count, buffer_str(&text), window, &totals);
    if (!status) print_totals(call, &totals, window);
    reader_close(&readers[0]);
    reader_close(&readers[1]);
    buffer_free(&text);
    return status;
}
