import NetQueueCore

/// What an output can show.
struct Appearance: Equatable {
    var hasColour = false
    var isUnicode = true
    /// Whether the cursor can be moved, as progress and the full-screen view need.
    var isInteractive = false

    /// Reverse video is not colour (no-color.org), and the live view needs it to show the selected job.
    func shows(_ style: Style) -> Bool { style == .selected ? isInteractive : style != .plain && hasColour }
}

extension Appearance {
    init(isTerminal: Bool, environment: [String: String]) {
        func value(_ name: String) -> String? { environment[name].flatMap { $0.isEmpty ? nil : $0 } }
        let locale = value("LC_ALL") ?? value("LC_CTYPE") ?? value("LANG") ?? "C"
        let encoding = (locale.cut(at: ".")?.after ?? locale).fields(separatedBy: "@").first?.lowercased()
        isInteractive = isTerminal && value("TERM") != "dumb"
        hasColour = isInteractive && value("NO_COLOR") == nil
        isUnicode = encoding == "utf-8" || encoding == "utf8"
    }
}
