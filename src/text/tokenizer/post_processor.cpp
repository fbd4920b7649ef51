#include "text/tokenizer/post_processor.hpp"

#include <algorithm>
#include <utility>

#include "text/tokenizer/stages.hpp"

namespace serrate::text {
namespace {

Template read_template(const Setting& list, const Setting& special_tokens, bool is_pair) {
  constexpr size_t kMostItems = 256;
  Template result;
  const auto add = [&](int32_t id, const Setting& item) {
    if (result.items.size() == kMostItems) list.refuse("has more than 256 tokens");
    item.allow_only({"id", "type_id"});
    result.items.push_back({id, item["type_id"].count()});
  };
  list.for_each_item([&](const Setting& item) {
    item.allow_only({"Sequence", "SpecialToken"});
    if (const Setting text = item["Sequence"]) {
      const std::string& name = text["id"].text();
      if (name != "A" && name != "B") text["id"].refuse_unknown();
      return add(name == "A" ? Template::kFirstText : Template::kSecondText, text);
    }
    const Setting token = item["SpecialToken"];
    special_tokens[token["id"].text()]["ids"].for_each_item([&](const Setting& id) { add(id.count(), token); });
  });
  const auto uses = [&](int32_t text) { return std::ranges::count(result.items, text, &Template::Item::id); };
  if (uses(Template::kFirstText) != 1 || uses(Template::kSecondText) != (is_pair ? 1 : 0)) {
    list.refuse("must hold each text once");
  }
  return result;
}

}  // namespace

size_t Template::special_tokens() const {
  return std::ranges::count_if(items, [](const Item& item) { return item.id >= 0; });
}

PostProcessor::PostProcessor(const Setting& setting) {
  bool is_set = false;
  for_each_stage(setting, "processors", [&](const Setting& stage) {
    const std::string& type = stage["type"].text();
    // It moves only the tokens' places in the text.
    if (type == "ByteLevel") return stage.allow_only({"type", "add_prefix_space", "trim_offsets", "use_regex"});
    if (std::exchange(is_set, true)) stage.refuse("is a second stage that adds tokens");
    if (type == "TemplateProcessing") {
      stage.allow_only({"type", "single", "pair", "special_tokens"});
      single = read_template(stage["single"], stage["special_tokens"], false);
      pair = read_template(stage["pair"], stage["special_tokens"], true);
      return;
    }
    if (type != "BertProcessing" && type != "RobertaProcessing") stage["type"].refuse_unknown();
    // The tokenizers package tells the two apart by these flags, and not by the type.
    stage.allow_only({"type", "cls", "sep", "trim_offsets", "add_prefix_space"});
    const bool is_roberta = stage["trim_offsets"] && stage["add_prefix_space"];
    const int32_t separator = stage["sep"].item(1).count();
    single.items = {{stage["cls"].item(1).count(), 0}, {Template::kFirstText, 0}, {separator, 0}};
    pair = single;
    // RoBERTa doubles the separator, and has one type.
    const int32_t second_type = is_roberta ? 0 : 1;
    if (is_roberta) pair.items.push_back({separator, 0});
    pair.items.insert(pair.items.end(), {{Template::kSecondText, second_type}, {separator, second_type}});
  });
}

}  // namespace serrate::text
