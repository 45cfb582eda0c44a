# One folder for each release. CI's second build, with the sanitizers, covers the slower modes.
set(RELEASED_IN_EVERY_MODE ${LOVELY_SANITIZE})
add_subdirectory(31543bc)
