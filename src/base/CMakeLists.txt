weir_layer(base
    SOURCES base64.c error.c file.c json.c json_parse.c measure.c memory.c parallel.c report.c str.c system.c
            team.c utf8.c
    USES Threads::Threads m)
