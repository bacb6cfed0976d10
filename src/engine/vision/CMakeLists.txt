target_sources(weir PRIVATE encoder.c gallery.c media.c optics.c placeholders.c scene.c vision.c)
