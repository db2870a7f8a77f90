import NetQueueCore

/// The role of a span of text, which a terminal shows as weight or colour. The raw value is the ANSI SGR parameter.
enum TextStyle: String, Sendable {
    case plain = ""
    case strong = "1"
    case faint = "2"
    case selected = "7"
    case bad = "31"
    case good = "32"
    case warning = "33"
    case accent = "36"
}

/// One line of styled text, from which all views are built.
///
/// Every initialiser and interpolation escapes control characters, so text from a server cannot control the terminal.
///
///     let line: TextLine = "\(job.id, .strong) is \(job.state)"
struct TextLine: Equatable, Sendable, ExpressibleByStringInterpolation, StringInterpolationProtocol {
    private struct Span: Equatable {
        var text: String
        var style: TextStyle
    }

    private var spans: [Span] = []

    init(_ text: String, _ style: TextStyle = .plain) { appendInterpolation(text, style) }
    init(stringLiteral text: String) { self.init(text) }
    init(stringInterpolation line: TextLine) { self = line }
    init(literalCapacity: Int, interpolationCount: Int) {}

    mutating func appendLiteral(_ text: String) { appendInterpolation(text) }
    mutating func appendInterpolation(_ line: TextLine) { spans += line.spans }
    mutating func appendInterpolation(_ number: Int, _ style: TextStyle = .plain) {
        appendInterpolation(number.grouped, style)
    }
    mutating func appendInterpolation(_ text: String, _ style: TextStyle = .plain) {
        if !text.isEmpty { spans.append(Span(text: text.printable, style: style)) }
    }

    static func + (left: TextLine, right: TextLine) -> TextLine { "\(left)\(right)" }
    static func += (left: inout TextLine, right: TextLine) { left.spans += right.spans }
    static func spaces(_ count: Int) -> TextLine { TextLine(String(repeating: " ", count: max(0, count))) }

    var isEmpty: Bool { spans.isEmpty }
    var text: String { spans.map(\.text).joined() }
    /// The number of terminal columns that the line takes.
    var width: Int { spans.reduce(0) { $0 + $1.text.columns } }

    func styled(_ style: TextStyle) -> TextLine { TextLine(text, style) }
    func padded(to columns: Int) -> TextLine { self + .spaces(columns - width) }

    /// The line, ending in an ellipsis if it had to be cut to fit.
    func truncated(to columns: Int) -> TextLine {
        guard width > columns else { return self }
        guard columns > 0 else { return "" }
        var result: TextLine = ""
        for span in spans {
            let kept = span.text.prefix(columns: columns - 1 - result.width)
            result += TextLine(String(kept), span.style)
            if kept.endIndex != span.text.endIndex { return result + TextLine("…", span.style) }
        }
        return result
    }

    /// The line shortened in the middle to fit, which keeps both the host of a URL and the end of its path.
    func elided(to columns: Int) -> TextLine {
        guard width > columns, let style = spans.last?.style else { return self }
        let end = String(String(text.reversed()).prefix(columns: columns * 2 / 5).reversed())
        return truncated(to: columns - end.columns) + TextLine(end, style)
    }

    /// The line wrapped at the right edge, even within a word, as a terminal would wrap it.
    func folded(to columns: Int) -> [TextLine] {
        guard width > columns else { return [self] }
        var rest = text[...]
        var lines: [TextLine] = []
        while !rest.isEmpty {
            let piece = rest.prefix(max(1, rest.prefix(columns: columns).count))
            lines.append(TextLine(String(piece)))
            rest = rest[piece.endIndex...]
        }
        return lines
    }

    /// The line without its first "http://" or "https://".
    var withoutScheme: TextLine {
        var line = self
        for (index, span) in spans.enumerated() {
            guard let mark = span.text.firstRange(of: "://") else { continue }
            let start = span.text[..<mark.lowerBound].lastIndex(of: " ").map(span.text.index(after:))
            line.spans[index].text.removeSubrange((start ?? span.text.startIndex)..<mark.upperBound)
            break
        }
        return line
    }

    /// The text with the escape sequences that the output supports.
    func rendered(for capabilities: OutputCapabilities) -> String {
        spans.map { span in
            let text = capabilities.isUnicode ? span.text : span.text.inASCII
            return capabilities.shows(span.style) ? "\u{1B}[\(span.style.rawValue)m\(text)\u{1B}[m" : text
        }.joined()
    }
}

extension [TextLine] {
    func joined(by separator: TextLine) -> TextLine { dropFirst().reduce(first ?? "") { $0 + separator + $1 } }
    func indented(by columns: Int) -> [TextLine] { map { $0.isEmpty ? $0 : .spaces(columns) + $0 } }

    /// The first line after `prefix`, and the others indented to line up with it.
    func hanging(after prefix: TextLine) -> [TextLine] {
        [prefix + (first ?? "")] + Array(dropFirst()).indented(by: prefix.width)
    }

    /// The lines, truncated or padded with blank ones to exactly `count`.
    func resized(to count: Int) -> [TextLine] {
        Array(prefix(Swift.max(0, count))) + [TextLine](repeating: "", count: Swift.max(0, count - self.count))
    }

    /// The items separated by dots, wrapped to `width`.
    func flowed(width: Int) -> [TextLine] {
        reduce(into: []) { lines, item in
            if let last = lines.last, last.width + 3 + item.width <= width {
                lines[lines.count - 1] += " \("·", .faint) \(item)"
            } else {
                lines.append(item.truncated(to: width))
            }
        }
    }
}

extension [[TextLine]] {
    /// The non-empty blocks, separated by blank lines.
    var paragraphs: [TextLine] { [TextLine](filter { !$0.isEmpty }.joined(separator: [""])) }
}
