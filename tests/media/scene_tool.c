/* scene_tool MODEL: each line of input is a user's message, as a JSON list of texts with the paths of images
 * between them. Each line of output has its prompt's tokens with their positions, and then the position of
 * the reply. */
#include "engine/engine.h"
#include "support/check.h"

static void read_message(const Json *parts, weir_conversation *conversation) {
    Error error;
    Str text = json_str(json_at(parts, 0));
    weir_conversation_truncate(conversation, 0);
    REQUIRE(!weir_conversation_add(
        conversation, &(weir_message){sizeof(weir_message), WEIR_ROLE_USER, {text.data, text.size}}));
    for (size_t i = 1; i < json_length(parts); i += 2) {
        Buffer file = {0};
        REQUIRE_OK(file_read_all(json_str(json_at(parts, i)).data, 1 << 24, &file, &error), error);
        text = json_str(json_at(parts, i + 1));
        weir_media image = {sizeof image, WEIR_MEDIA_IMAGE, file.data, file.size,
                            .then = {text.data, text.size}};
        REQUIRE(!weir_conversation_add_media(conversation, &image));
        buffer_free(&file);
    }
}

static void print_scene(const weir_model *model, const weir_conversation *conversation) {
    Error error;
    Prompt prompt;
    Scene scene;
    REQUIRE_OK(model_prompt(model, conversation, true, &prompt, &scene, &error), error);
    for (uint32_t i = 0; i < prompt.tokens.count; i++) {
        Position at = scene_position(&scene, i);
        printf("%d %d %d %d ", prompt.tokens.ids[i], at.axis[0], at.axis[1], at.axis[2]);
    }
    printf("%d\n", scene_position(&scene, (uint32_t)prompt.tokens.count).axis[0]);
    token_list_free(&prompt.tokens);
    scene_free(&scene);
}

int main(int argc, char **argv) {
    weir_model *model;
    weir_conversation *conversation;
    REQUIRE(argc == 2 &&
            !weir_model_open(
                argv[1], &(weir_model_options){sizeof(weir_model_options), .tokenizer_only = true}, &model) &&
            !weir_conversation_open(&conversation));
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        Arena arena = {0};
        Error error;
        read_message(json_parse(&arena, str_from(line), &error), conversation);
        print_scene(model, conversation);
        arena_free(&arena);
    }
    weir_conversation_close(conversation);
    weir_model_close(model);
    return 0;
}
