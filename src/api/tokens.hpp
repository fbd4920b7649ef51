#pragma once

#include "text/text_model.hpp"

struct serrate_tokens : serrate::text::EmbeddedTokens {};
