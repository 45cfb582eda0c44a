# Runs COMMAND, which must succeed and print something that matches PATTERN. CTest's own check of the
# output would ignore the exit status.
execute_process(COMMAND ${COMMAND} RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE out)
if(NOT status EQUAL 0 OR NOT out MATCHES "${PATTERN}")
  message(FATAL_ERROR "${COMMAND} exited with ${status}; expected 0, and '${PATTERN}' in:\n${out}")
endif()
if(out MATCHES "[^0-9]0\\.000[^0-9e]")
  message(FATAL_ERROR "${COMMAND} printed a number that is not zero as zero:\n${out}")
endif()
