pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

weir_layer(tokenizer
    SOURCES added.c bpe.c byte_level.c character_map.c encode.c export.c fields.c fold.c load_folder.c
            load_gguf.c load_json.c load_sentencepiece.c pipeline.c pipeline_json.c presets.c tokenizer.c unicode.c
            unigram.c vocabulary.c wordpiece.c
    USES weir_checkpoint)
if(EMSCRIPTEN)
    target_sources(weir_tokenizer PRIVATE regex_browser.c unicode_browser.c)
else()
    target_sources(weir_tokenizer PRIVATE regex.c unicode_tables.c)
    target_link_libraries(weir_tokenizer PUBLIC PkgConfig::pcre2 PkgConfig::utf8proc)
endif()
