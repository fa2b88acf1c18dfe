#pragma once

#include <gtest/gtest.h>

#include <exception>
#include <string>

template <typename Body>
std::string error_of(const Body& body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no exception";
}

#define EXPECT_ERROR(expression, text) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, error_of([&] { static_cast<void>(expression); }))
