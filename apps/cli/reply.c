/* Generates one reply and shows it: the answer on standard output, the reasoning on standard error. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/talk.h"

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

/* The arguments are an object, unless the model's text is not one. */
static void report_call(Buffer *out, const AnswerCall *call) {
    Arena arena = {0};
    Error ignored;
    report_open(out, NULL, '{');
    report_text(out, "name", buffer_str(&call->name));
    if (json_parse(&arena, buffer_str(&call->arguments), &ignored)) {
        report_key(out, "arguments");
        for (size_t i = 0; i < call->arguments.size; i++) /* in JSON a line end can only be white space */
            if (!strchr("\r\n", call->arguments.data[i])) buffer_add_byte(out, call->arguments.data[i]);
    } else {
        report_text(out, "arguments", buffer_str(&call->arguments));
    }
    report_close(out, '}');
    arena_free(&arena);
}

/* Ends the answer's line, and gives each call one of its own. */
static void print_ending(const Answer *answer) {
    if (answer->text.size || answer->call_count == 0) fputc('\n', stdout);
    for (size_t i = 0; i < answer->call_count; i++) {
        Buffer line = {0};
        report_call(&line, &answer->calls[i]);
        report_print(&line, 0);
    }
    fflush(stdout);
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
    if (show_reasoning && so_far->reasoning.size && !so_far->text.size && !so_far->call_count)
        fputs("\n\n", stderr);
    if (event->kind == WEIR_EVENT_TEXT) print_text(stdout, event->text);
    if (event->kind == WEIR_EVENT_DONE) print_ending(so_far);
}

static double rate(uint32_t tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
}

static void summarise(const Call *call, const weir_model *model, const Answer *answer) {
    static const char *const finishes[] = {"none",    "end",       "stop",  "max_tokens",
                                           "context", "cancelled", "calls", "loop"};
    const weir_event *last = &answer->last;
    uint32_t read =
        last->prefilled_tokens > last->cached_tokens ? last->prefilled_tokens - last->cached_tokens : 0;
    double prefill = rate(read, last->prefill_seconds),
           decode = rate(last->generated_tokens - 1, last->decode_seconds);
    if (last->finish == WEIR_FINISH_CONTEXT)
        log_line(&console, LOG_WARNING, "the reply stops here because the context of %u tokens is full",
                 weir_model_get_info(model)->max_context);
    if (last->finish == WEIR_FINISH_LOOP)
        log_line(&console, LOG_WARNING, "the reply stops here because its reasoning kept repeating itself");
    if (!is_on(call, OPTION_JSON)) {
        log_line(&console, LOG_INFO, "read %u tokens at %.0f a second, wrote %u at %.1f", read, prefill,
                 last->generated_tokens, decode);
        if (last->drafted_tokens)
            log_line(&console, LOG_INFO, "accepted %u of %u drafted tokens", last->accepted_tokens,
                     last->drafted_tokens);
        return;
    }
    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_text(&out, "text", buffer_str(&answer->text));
    report_text(&out, "reasoning", buffer_str(&answer->reasoning));
    report_open(&out, "tool_calls", '[');
    for (size_t i = 0; i < answer->call_count; i++) report_call(&out, &answer->calls[i]);
    report_close(&out, ']');
    report_text(&out, "finish", str_from(finishes[last->finish]));
    report_count(&out, "prompt_tokens", last->prompt_tokens);
    report_count(&out, "cached_tokens", last->cached_tokens);
    report_count(&out, "generated_tokens", last->generated_tokens);
    report_count(&out, "reasoning_tokens", last->reasoning_tokens);
    report_count(&out, "drafted_tokens", last->drafted_tokens);
    report_count(&out, "accepted_tokens", last->accepted_tokens);
    report_number(&out, "prefill_tok_s", prefill);
    report_number(&out, "decode_tok_s", decode);
    report_tokens(&out, "tokens", last->tokens, last->generated_tokens);
    report_print(&out, '}');
}

static weir_text text_of(const char *text) {
    return (weir_text){text, text ? strlen(text) : 0};
}

static void choose_tools(const Call *call, weir_generate_options *how) {
    const char *choice = call->settings[OPTION_TOOL_CHOICE].text;
    how->tolerant_calls = is_on(call, OPTION_TOLERANT_TOOL_CALLS);
    if (!choice || strcmp(choice, "auto") == 0) return;
    how->tool_choice = strcmp(choice, "none") == 0 ? WEIR_TOOLS_NONE : WEIR_TOOLS_REQUIRED;
    if (how->tool_choice == WEIR_TOOLS_REQUIRED && strcmp(choice, "required") != 0)
        how->tool_name = text_of(choice);
}

static weir_status start(const Talk *talk, const int32_t *tokens, size_t count, weir_text *stops) {
    const Call *call = talk->call;
    const Setting *s = call->settings, *budget = &s[OPTION_DEFAULT_THINKING_BUDGET];
    weir_sampling sampling = chosen_sampling(call, talk->model);
    for (size_t i = 0; i < s[OPTION_STOP].count; i++) stops[i] = text_of(s[OPTION_STOP].texts[i]);
    weir_generate_options how = {
        .size = sizeof how,
        .sampling = &sampling,
        .max_tokens = s[OPTION_MAX_TOKENS].integer,
        .has_seed = s[OPTION_SEED].given,
        .seed = s[OPTION_SEED].integer,
        .ignore_eos = is_on(call, OPTION_IGNORE_EOS),
        .stop = stops,
        .stop_count = s[OPTION_STOP].count,
        .output = s[OPTION_REGEX].given         ? WEIR_OUTPUT_REGEX
                  : s[OPTION_JSON_SCHEMA].given ? WEIR_OUTPUT_SCHEMA
                                                : WEIR_OUTPUT_TEXT,
        .constraint = s[OPTION_REGEX].given ? text_of(s[OPTION_REGEX].text)
                                            : (weir_text){talk->schema.data, talk->schema.size},
        .thinking_budget = budget->given && budget->integer == 0 ? WEIR_NONE : budget->integer,
        .loop_guard = (weir_loop_guard)s[OPTION_REASONING_LOOP].integer,
    };
    choose_tools(call, &how);
    /* A forced call is for the user's turn: forcing another after each result would never end. */
    if (talk->after_results && how.tool_choice == WEIR_TOOLS_REQUIRED) how.tool_choice = WEIR_TOOLS_AUTO;
    return tokens ? weir_session_complete(talk->session, tokens, count, &how)
                  : weir_session_chat(talk->session, talk->conversation, &how);
}

static bool record(Answer *answer, const weir_event *event) {
    Buffer *part = event->kind == WEIR_EVENT_REASONING ? &answer->reasoning : &answer->text;
    if (event->kind == WEIR_EVENT_CALL) {
        if (!mem_grow(&answer->calls, &answer->call_capacity, event->calls, sizeof *answer->calls))
            return false;
        answer->calls[answer->call_count] = (AnswerCall){0};
        part = &answer->calls[answer->call_count++].name;
    } else if (event->kind == WEIR_EVENT_ARGUMENTS) {
        part = &answer->calls[answer->call_count - 1].arguments;
    }
    buffer_append(part, event->text.data, event->text.size);
    answer->last = *event;
    return !part->failed;
}

int generate(const Talk *talk, const int32_t *tokens, size_t count, Answer *answer) {
    weir_text *stops = mem_alloc(talk->call->settings[OPTION_STOP].count, sizeof *stops);
    if (!stops) return report_out_of_memory();
    weir_status status = start(talk, tokens, count, stops);
    mem_free(stops);

    catch_interrupts(talk->session);
    const weir_event *event = NULL;
    bool recorded = true;
    while (status == WEIR_OK && recorded && (status = weir_session_next(talk->session, &event)) == WEIR_OK) {
        show(talk->call, event, answer);
        recorded = record(answer, event);
        if (event->kind == WEIR_EVENT_DONE) break;
        if (interrupted) clearerr(stdout);                      /* the signal may have cut a write short */
        if (ferror(stdout)) weir_session_cancel(talk->session); /* main reports it */
    }
    catch_interrupts(NULL);
    if (status != WEIR_OK) return report_library_error();
    if (!recorded) return report_out_of_memory();
    summarise(talk->call, talk->model, answer);
    return EXIT_SUCCESS;
}

void answer_free(Answer *answer) {
    for (size_t i = 0; i < answer->call_count; i++) {
        buffer_free(&answer->calls[i].name);
        buffer_free(&answer->calls[i].arguments);
    }
    mem_free(answer->calls);
    buffer_free(&answer->text);
    buffer_free(&answer->reasoning);
}

int set_thinking(const Talk *talk, weir_thinking thinking) {
    weir_conversation_options how = {sizeof how, thinking,
                                     .preserve_thinking = is_on(talk->call, OPTION_PRESERVE_THINKING)};
    return weir_conversation_configure(talk->conversation, &how) == WEIR_OK ? EXIT_SUCCESS
                                                                            : report_library_error();
}

int add_message(weir_conversation *conversation, weir_role role, Str text, Str reasoning) {
    weir_message message = {sizeof message, role, {text.data, text.size}, {reasoning.data, reasoning.size}};
    return weir_conversation_add(conversation, &message) == WEIR_OK ? EXIT_SUCCESS : report_library_error();
}
