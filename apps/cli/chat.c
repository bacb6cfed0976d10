/* The chat in a terminal. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/editor.h"
#include "cli/talk.h"

static const char chat_help[] = "/clear          start again\n"
                                "/undo           take back the last exchange\n"
                                "/think on|off   whether the model reasons first\n"
                                "/exit           leave; so does Ctrl-D\n"
                                "Ctrl-C ends a reply. A line that ends in \\ goes on to the next.\n"
                                "After a reply with tool calls, type the result of each.\n";

/* Where the conversation stands between two things that the user types. */
typedef struct Place {
    size_t messages;
    size_t results_due;
} Place;

typedef struct Chat {
    Talk *talk;
    Place *places; /* the opening, and one more for each of those things */
    size_t count, capacity;
} Chat;

static Place place_of(const Chat *chat) {
    return chat->places[chat->count - 1];
}

static LineStatus read_message(const Chat *chat, Buffer *message) {
    const char *prompt = place_of(chat).results_due ? "result> " : ">>> ";
    LineStatus status;
    buffer_truncate(message, 0);
    while ((status = editor_read(message->size ? "... " : prompt, message)) == LINE_READ &&
           str_ends(buffer_str(message), STR("\\\n"))) {
        buffer_truncate(message, message->size - 2);
        buffer_add_byte(message, '\n');
    }
    if (status != LINE_READ) fputc('\n', stderr);
    return status;
}

static void go_back(Chat *chat, size_t places) {
    chat->count = places;
    weir_conversation_truncate(chat->talk->conversation, place_of(chat).messages);
}

/* Returns whether the line was a command. Other lines may start with a slash too, as paths do. */
static bool obey(Chat *chat, Str line) {
    bool think = str_is(line, "/think on") || str_is(line, "/think");
    if (str_is(line, "/clear"))
        go_back(chat, 1);
    else if (str_is(line, "/undo"))
        go_back(chat, chat->count - (chat->count > 1));
    else if (think || str_is(line, "/think off"))
        set_thinking(chat->talk, think ? WEIR_THINKING_ON : WEIR_THINKING_OFF);
    else if (str_is(line, "/help") || str_is(line, "/?"))
        fputs(chat_help, stderr);
    else
        return false;
    return true;
}

static int add_answer(weir_conversation *conversation, const Answer *answer) {
    int status = add_message(conversation, WEIR_ROLE_ASSISTANT, buffer_str(&answer->text),
                             buffer_str(&answer->reasoning));
    for (size_t i = 0; !status && i < answer->call_count; i++) {
        const AnswerCall *made = &answer->calls[i];
        weir_call call = {sizeof call, .name = {made->name.data, made->name.size},
                          .arguments = {made->arguments.data, made->arguments.size}};
        if (weir_conversation_add_call(conversation, &call) != WEIR_OK) status = report_library_error();
    }
    return status;
}

/* Returns whether the conversation has gained an answer. */
static bool add_reply(Chat *chat, Place *place) {
    Answer answer = {0};
    int status = generate(chat->talk, NULL, 0, &answer);
    if (status && weir_last_error()->status == WEIR_CONTEXT_EXCEEDED && chat->count > 1)
        fputs("      /undo or /clear makes room.\n", stderr);
    bool answered =
        !status && answer.last.generated_tokens > 0 && !add_answer(chat->talk->conversation, &answer);
    *place = (Place){place->messages + 1, answer.last.finish == WEIR_FINISH_CALLS ? answer.call_count : 0};
    answer_free(&answer);
    fflush(stdout);
    fputc('\n', stderr);
    return answered;
}

static bool add_place(Chat *chat, Place place) {
    if (!mem_grow(&chat->places, &chat->capacity, chat->count + 1, sizeof place)) return false;
    chat->places[chat->count++] = place;
    return true;
}

/* A turn that fails leaves the conversation as it was. */
static void take_turn(Chat *chat, Str text) {
    Place place = place_of(chat);
    bool is_result = chat->talk->after_results = place.results_due > 0;
    place = (Place){place.messages + 1, place.results_due - is_result};
    int status = chat->count == 1 ? add_first_message(chat->talk, text)
                                  : add_message(chat->talk->conversation,
                                                is_result ? WEIR_ROLE_TOOL : WEIR_ROLE_USER, text, STR(""));
    if (!status && (place.results_due || add_reply(chat, &place)) && !add_place(chat, place))
        report_out_of_memory();
    go_back(chat, chat->count);
}

int chat(Talk *talk) {
    if (!weir_model_get_info(talk->model)->has_chat_template) {
        Error error;
        error_set(&error, ERROR_TEMPLATE, "%s has no chat template, so it can only continue a text",
                  talk->call->model);
        return report_error(&error);
    }
    Chat state = {talk};
    if (!add_place(&state, (Place){talk->call->settings[OPTION_SYSTEM].given})) return report_out_of_memory();
    Buffer message = {0};
    log_line(&console, LOG_INFO, "type a message, /help, or Ctrl-D to leave");
    catch_interrupts(NULL);
    editor_open();
    for (LineStatus status; (status = read_message(&state, &message)) != LINE_END && !message.failed;) {
        Str line = str_trim(buffer_str(&message));
        if (status == LINE_INTERRUPTED || line.size == 0) continue;
        if (str_is(line, "/exit") || str_is(line, "/quit") || str_is(line, "/bye")) break;
        /* Indentation is part of the message; the line end is not. */
        if (!obey(&state, line))
            take_turn(&state, (Str){message.data, (size_t)(line.data + line.size - message.data)});
    }
    editor_close();
    int status = message.failed ? report_out_of_memory() : EXIT_SUCCESS;
    mem_free(state.places);
    buffer_free(&message);
    return status;
}
