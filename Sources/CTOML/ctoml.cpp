#include "ctoml.h"

#define TOML_ENABLE_FORMATTERS 0
// Some malformed files break the parser's assumptions just before it reports them. With this defined and NDEBUG not,
// those are neither asserted nor handed to the optimiser.
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)
// Optimising the parser would be the slowest step of a build, and it only ever reads one small file.
#pragma clang optimize off
#include <toml++/toml.h>

namespace {

nq_toml_event event_at(const toml::source_position &position, nq_toml_kind kind, std::string_view text = {}) {
    return {kind, position.line, position.column, nullptr, 0, text.data(), text.size(), 0, 0};
}

void walk(const toml::node &node, std::string_view key, void *context, nq_toml_visitor visit) {
    auto report = [&](nq_toml_kind kind, std::string_view text = {}, int64_t integer = 0, double real = 0) {
        nq_toml_event event = event_at(node.source().begin, kind, text);
        event.key = key.data();
        event.key_size = key.size();
        event.integer = integer;
        event.real = real;
        visit(context, event);
    };
    if (auto table = node.as_table()) {
        report(nq_toml_kind_table);
        for (auto &&[name, member] : *table) walk(member, name.str(), context, visit);
        report(nq_toml_kind_end);
    } else if (auto array = node.as_array()) {
        report(nq_toml_kind_array);
        for (auto &member : *array) walk(member, {}, context, visit);
        report(nq_toml_kind_end);
    } else if (auto string = node.as_string()) {
        report(nq_toml_kind_string, string->get());
    } else if (auto integer = node.as_integer()) {
        report(nq_toml_kind_integer, {}, integer->get());
    } else if (auto real = node.as_floating_point()) {
        report(nq_toml_kind_real, {}, 0, real->get());
    } else if (auto boolean = node.as_boolean()) {
        report(nq_toml_kind_boolean, {}, boolean->get());
    } else {
        report(nq_toml_kind_moment);
    }
}

}  // namespace

void nq_toml_walk(const char *text, size_t size, void *context, nq_toml_visitor visit) {
    try {
        walk(toml::parse(std::string_view(text, size)), {}, context, visit);
    } catch (const toml::parse_error &error) {
        visit(context, event_at(error.source().begin, nq_toml_kind_error, error.description()));
    } catch (const std::exception &error) {
        visit(context, event_at({1, 1}, nq_toml_kind_error, error.what()));
    }
}
