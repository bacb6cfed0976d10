/* seeing_tool MODEL PNG RGB WIDTH HEIGHT: images through weir.h, where the programs do not reach. It writes
 * the last hidden state. */
#include "base/file.h"
#include "support/check.h"
#include "weir.h"

#define OK(call) REQUIRE((call) == WEIR_OK)

typedef struct Fixture {
    weir_model *model;
    weir_session *session;
    weir_conversation *conversation;
} Fixture;

static void ask_about(const Fixture *f, weir_media media) {
    weir_message message = {sizeof message, WEIR_ROLE_USER, {"See ", 4}};
    media.then = (weir_text){" there.", 7};
    weir_conversation_truncate(f->conversation, 0);
    OK(weir_conversation_add(f->conversation, &message));
    OK(weir_conversation_add_media(f->conversation, &media));
}

static void score(const Fixture *f, Buffer *logits) {
    int32_t *tokens, wrong = 0;
    size_t count;
    OK(weir_tokenize_chat(f->model, f->conversation, &tokens, &count));
    float *rows =
        (float *)buffer_extend(logits, count * weir_model_get_info(f->model)->vocabulary * sizeof *rows);
    OK(weir_session_expect(f->session, f->conversation));
    CHECK(weir_session_feed(f->session, &wrong, 1, rows) == WEIR_INVALID_ARGUMENT);
    OK(weir_session_feed(f->session, tokens, count, rows));
    weir_free(tokens);
}

static void write_hidden(const Fixture *f) {
    int32_t *tokens;
    size_t count, width = weir_model_get_info(f->model)->width;
    float *hidden = mem_alloc(width, sizeof *hidden);
    OK(weir_tokenize_chat(f->model, f->conversation, &tokens, &count));
    OK(weir_session_expect(f->session, f->conversation));
    OK(weir_session_feed_hidden(f->session, tokens, count, hidden));
    fwrite(hidden, sizeof *hidden, width, stdout);
    mem_free(hidden);
    weir_free(tokens);
}

static const weir_event *finish(const Fixture *f) {
    const weir_event *event = NULL;
    while (weir_session_next(f->session, &event) == WEIR_OK && event->kind != WEIR_EVENT_DONE) continue;
    REQUIRE(event);
    return event;
}

/* The session holds the image, so the conversation may lose it. */
static void check_cancelling(const Fixture *f, weir_media image) {
    const weir_event *event;
    ask_about(f, image);
    OK(weir_session_chat(f->session, f->conversation, NULL));
    weir_conversation_truncate(f->conversation, 0);
    for (int i = 0; i < 3; i++) OK(weir_session_next(f->session, &event));
    CHECK(event->prefilled_tokens < event->prompt_tokens / 2);
    weir_session_cancel(f->session);
    CHECK(finish(f)->finish == WEIR_FINISH_CANCELLED);
}

/* The reply keeps saying the token that stands before the image, which invites a draft to copy what follows.
 */
static void check_drafting(const Fixture *f) {
    int32_t *opening;
    size_t count;
    OK(weir_tokenize(f->model, (weir_text){"<|vision_start|>", 16}, &opening, &count));
    weir_generate_options how = {sizeof how, .max_tokens = 12, .bias = &(weir_scored_token){opening[0], 100},
                                 .bias_count = 1};
    OK(weir_session_chat(f->session, f->conversation, &how));
    const weir_event *event = finish(f);
    CHECK(event->generated_tokens == 12 && event->drafted_tokens > 0 &&
          event->drafted_tokens <= event->accepted_tokens + 4);
    weir_free(opening);
}

int main(int argc, char **argv) {
    Error error;
    Buffer png = {0}, rgb = {0}, from_png = {0}, from_rgb = {0};
    REQUIRE(argc == 6 && file_read_all(argv[2], 1 << 20, &png, &error) &&
            file_read_all(argv[3], 1 << 20, &rgb, &error));
    weir_media file = {sizeof file, WEIR_MEDIA_IMAGE, png.data, png.size};
    weir_media raw = {sizeof raw,
                      WEIR_MEDIA_RGB,
                      rgb.data,
                      rgb.size,
                      strtoul(argv[4], NULL, 10),
                      strtoul(argv[5], NULL, 10)};
    weir_model_options options = {sizeof options, .device = WEIR_DEVICE_CPU, .threads = 2, .draft_tokens = 4,
                                  .ngram_min_match = 1};
    Fixture f;
    OK(weir_model_open(argv[1], &options, &f.model));
    CHECK(weir_model_get_info(f.model)->has_vision);
    OK(weir_session_open(f.model, &f.session));
    OK(weir_conversation_open(&f.conversation));
    CHECK(weir_conversation_add_media(f.conversation, &file) == WEIR_INVALID_ARGUMENT); /* to no message */

    check_cancelling(&f, file);
    ask_about(&f, raw);
    raw.height++;
    CHECK(weir_conversation_add_media(f.conversation, &raw) == WEIR_INVALID_ARGUMENT);
    score(&f, &from_rgb);
    ask_about(&f, file);
    score(&f, &from_png);
    CHECK(str_equal(buffer_str(&from_png), buffer_str(&from_rgb)));
    write_hidden(&f);
    check_drafting(&f);

    weir_conversation_close(f.conversation);
    weir_session_close(f.session);
    weir_model_close(f.model);
    for (Buffer **b = (Buffer *[]){&png, &rgb, &from_png, &from_rgb, NULL}; *b; b++) buffer_free(*b);
    return check_result();
}
