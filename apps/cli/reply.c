/* Generates one reply and shows it: the answer on standard output, the reasoning on standard error. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"

static weir_sampling chosen_sampling(const Call *call, const weir_model *model) {
    weir_sampling sampling = {sizeof sampling};
    weir_model_get_sampling(model, &sampling);
    const struct {
        OptionId option;
        float *field;
    } numbers[] = {
        {OPTION_TEMPERATURE, &sampling.temperature},
        {OPTION_TOP_P, &sampling.top_p},
        {OPTION_MIN_P, &sampling.min_p},
        {OPTION_REPEAT_PENALTY, &sampling.repeat_penalty},
        {OPTION_PRESENCE_PENALTY, &sampling.presence_penalty},
        {OPTION_FREQUENCY_PENALTY, &sampling.frequency_penalty},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (call->settings[numbers[i].option].given)
            *numbers[i].field = (float)call->settings[numbers[i].option].number;
    if (call->settings[OPTION_TOP_K].given) sampling.top_k = call->settings[OPTION_TOP_K].integer;
    return sampling;
}

/* A terminal gets no control characters but line ends and tabs: a model's output is not to be trusted. */
static void print_text(FILE *stream, weir_text text) {
    bool terminal = isatty(fileno(stream));
    for (size_t i = 0; i < text.size; i++) {
        unsigned char c = text.data[i];
        if (!terminal || c >= ' ' || c == '\n' || c == '\t') fputc(c, stream);
    }
    fflush(stream);
}

static void show(const Call *call, const weir_event *event, const Answer *so_far) {
    bool show_reasoning = !is_on(call, OPTION_QUIET), dim = isatty(STDERR_FILENO) && !getenv("NO_COLOR");
    if (event->kind == WEIR_EVENT_PROGRESS && event->prefilled_tokens < event->prompt_tokens)
        console_status("Reading the prompt: %u of %u tokens", event->prefilled_tokens, event->prompt_tokens);
    else
        console_clear_status();
    if (is_on(call, OPTION_JSON) || event->kind == WEIR_EVENT_PROGRESS) return;

    if (event->kind == WEIR_EVENT_REASONING) {
        if (!show_reasoning) return;
        fputs(dim ? "\033[2m" : "", stderr);
        print_text(stderr, event->text);
        fputs(dim ? "\033[0m" : "", stderr);
        return;
    }
    if (show_reasoning && so_far->reasoning.size && !so_far->text.size) fputs("\n\n", stderr);
    print_text(stdout, event->kind == WEIR_EVENT_DONE ? (weir_text){"\n", 1} : event->text);
}

static double rate(uint32_t tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
}

static void summarise(const Call *call, const weir_model *model, const Answer *answer) {
    static const char *const finishes[] = {"none", "end", "stop", "max_tokens", "context", "cancelled"};
    const weir_event *last = &answer->last;
    uint32_t read =
        last->prefilled_tokens > last->cached_tokens ? last->prefilled_tokens - last->cached_tokens : 0;
    double prefill = rate(read, last->prefill_seconds),
           decode = rate(last->generated_tokens - 1, last->decode_seconds);
    if (last->finish == WEIR_FINISH_CONTEXT)
        log_line(&console, LOG_WARNING, "the reply stops here because the context of %u tokens is full",
                 weir_model_get_info(model)->max_context);
    if (!is_on(call, OPTION_JSON)) {
        log_line(&console, LOG_INFO, "read %u tokens at %.0f a second, wrote %u at %.1f", read, prefill,
                 last->generated_tokens, decode);
        return;
    }
    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_text(&out, "text", buffer_str(&answer->text));
    report_text(&out, "reasoning", buffer_str(&answer->reasoning));
    report_text(&out, "finish", str_from(finishes[last->finish]));
    report_count(&out, "prompt_tokens", last->prompt_tokens);
    report_count(&out, "cached_tokens", last->cached_tokens);
    report_count(&out, "generated_tokens", last->generated_tokens);
    report_count(&out, "drafted_tokens", 0); /* Weir decodes one token a step */
    report_count(&out, "accepted_tokens", 0);
    report_number(&out, "prefill_tok_s", prefill);
    report_number(&out, "decode_tok_s", decode);
    report_tokens(&out, "tokens", last->tokens, last->generated_tokens);
    report_print(&out, '}');
}

int generate(const Call *call, weir_model *model, weir_session *session,
             const weir_conversation *conversation, const int32_t *tokens, size_t count, Answer *answer) {
    weir_sampling sampling = chosen_sampling(call, model);
    const Setting *stop = &call->settings[OPTION_STOP];
    weir_text *stops = mem_alloc(stop->count, sizeof *stops);
    if (!stops) return report_out_of_memory();
    for (size_t i = 0; i < stop->count; i++) stops[i] = (weir_text){stop->texts[i], strlen(stop->texts[i])};
    weir_generate_options how = {.size = sizeof how,
                                 .sampling = &sampling,
                                 .max_tokens = call->settings[OPTION_MAX_TOKENS].integer,
                                 .has_seed = call->settings[OPTION_SEED].given,
                                 .seed = call->settings[OPTION_SEED].integer,
                                 .ignore_eos = is_on(call, OPTION_IGNORE_EOS),
                                 .stop = stops,
                                 .stop_count = stop->count};
    weir_status status = conversation ? weir_session_chat(session, conversation, &how)
                                      : weir_session_complete(session, tokens, count, &how);
    mem_free(stops);

    catch_interrupts(session);
    const weir_event *event = NULL;
    while (status == WEIR_OK && (status = weir_session_next(session, &event)) == WEIR_OK) {
        show(call, event, answer);
        buffer_append(event->kind == WEIR_EVENT_REASONING ? &answer->reasoning : &answer->text,
                      event->text.data, event->text.size);
        answer->last = *event;
        if (event->kind == WEIR_EVENT_DONE) break;
        if (interrupted) clearerr(stdout);                /* the signal may have cut a write short */
        if (ferror(stdout)) weir_session_cancel(session); /* main reports it */
    }
    catch_interrupts(NULL);
    if (status != WEIR_OK) return report_library_error();
    if (answer->text.failed || answer->reasoning.failed) return report_out_of_memory();
    summarise(call, model, answer);
    return EXIT_SUCCESS;
}

void answer_free(Answer *answer) {
    buffer_free(&answer->text);
    buffer_free(&answer->reasoning);
}

int add_message(weir_conversation *conversation, weir_role role, Str text, Str reasoning) {
    weir_message message = {sizeof message, role, {text.data, text.size}, {reasoning.data, reasoning.size}};
    return weir_conversation_add(conversation, &message) == WEIR_OK ? EXIT_SUCCESS : report_library_error();
}
