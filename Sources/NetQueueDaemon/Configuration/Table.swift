import NetQueueCore

/// Reads the keys of one TOML table. It learns the valid keys from those it is asked for.
final class Table {
    private let setting: Setting
    private let members: [TOMLNode]
    private var known: [String] = []

    init(_ setting: Setting) throws {
        guard case .table(let members) = setting.node.value else {
            throw setting.error("expected a table, written [\(setting.key)], but found \(setting.kind)")
        }
        self.setting = setting
        self.members = members
    }

    /// Every member, for a table whose keys are names that the user chose.
    var all: [Setting] { members.map(setting.member) }

    subscript(key: String) -> Setting? {
        known.append(key)
        return members.first { $0.key == key }.map(setting.member)
    }

    /// Sets `value` from a key, if the table has it.
    func read<Value>(_ key: String, into value: inout Value, as convert: (Setting) throws -> Value) throws {
        if let setting = self[key] { value = try setting.converted(by: convert) }
    }

    /// An error about a key, which points to the table if the key is absent.
    func error(_ key: String, _ reason: String) -> ConfigurationError {
        (self[key] ?? setting.member(TOMLNode(key: key, line: setting.node.line, value: .moment))).error(reason)
    }

    func has(_ key: String) -> Bool { members.contains { $0.key == key } }

    /// Throws for the first key that nobody asked for.
    func refuseUnknownKeys() throws {
        guard let stranger = members.first(where: { !known.contains($0.key) }) else { return }
        var reason = "unknown key"
        if let home = Self.homes.first(where: { $0.keys.contains(stranger.key) }) {
            reason += " here; it belongs under \(home.table). The nearest valid key here is"
            reason += " \(stranger.key.nearest(in: known) ?? "none")"
        } else if let nearest = stranger.key.nearest(in: known) {
            reason += "; did you mean \(nearest)?"
        }
        throw setting.member(stranger).error(reason)
    }

    /// Keys that people put under the wrong heading, or under none.
    private static let homes: [(table: String, keys: Set<String>)] = [
        ("[storage]", ["backend", "keep_delivered", "keep_failed", "key_file"]),
        ("[storage] or [cache]", ["max_size"]),
        ("[notify]", ["command", "stuck_after"]),
        ("[delivery]", ["max_in_flight", "concurrency", "timeout", "max_attempts", "rate", "proxy", "ca_file"]),
        ("[upstream.NAME]", ["url", "listen", "credential", "probe", "never_queue", "offline_paths", "queue_after"]),
        ("[[delivery.answer]] or [[upstream.NAME.answer]]", ["answer", "means"]),
    ]
}
