import NetQueueCore

/// What a piece of text means, which a terminal shows as weight or colour.
enum Style: String, Sendable {
    case plain = ""
    case strong = "1"
    case faint = "2"
    case selected = "7"
    case bad = "31"
    case good = "32"
    case warning = "33"
    case accent = "36"
}

/// One line of styled text. Every way into it makes control characters printable, so no view can emit one.
///
///     let line: Line = "\(job.id, .strong) is \(job.state)"
struct Line: Equatable, Sendable, ExpressibleByStringInterpolation, StringInterpolationProtocol {
    private struct Span: Equatable {
        var text: String
        var style: Style
    }

    private var spans: [Span] = []

    init(_ text: String, _ style: Style = .plain) { appendInterpolation(text, style) }
    init(stringLiteral text: String) { self.init(text) }
    init(stringInterpolation line: Line) { self = line }
    init(literalCapacity: Int, interpolationCount: Int) {}

    mutating func appendLiteral(_ text: String) { appendInterpolation(text) }
    mutating func appendInterpolation(_ line: Line) { spans += line.spans }
    mutating func appendInterpolation(_ number: Int, _ style: Style = .plain) {
        appendInterpolation(number.grouped, style)
    }
    mutating func appendInterpolation(_ text: String, _ style: Style = .plain) {
        if !text.isEmpty { spans.append(Span(text: text.printable, style: style)) }
    }

    static func + (left: Line, right: Line) -> Line { "\(left)\(right)" }
    static func += (left: inout Line, right: Line) { left.spans += right.spans }
    static func spaces(_ count: Int) -> Line { Line(String(repeating: " ", count: max(0, count))) }

    var isEmpty: Bool { spans.isEmpty }
    var text: String { spans.map(\.text).joined() }
    /// The number of terminal columns that the line takes.
    var width: Int { spans.reduce(0) { $0 + $1.text.columns } }

    func styled(_ style: Style) -> Line { Line(text, style) }
    func padded(to columns: Int) -> Line { self + .spaces(columns - width) }

    /// The line, ending in an ellipsis if it had to be cut to fit.
    func truncated(to columns: Int) -> Line {
        guard width > columns else { return self }
        guard columns > 0 else { return "" }
        var result: Line = ""
        for span in spans {
            let kept = span.text.prefix(columns: columns - 1 - result.width)
            result += Line(String(kept), span.style)
            if kept.endIndex != span.text.endIndex { return result + Line("…", span.style) }
        }
        return result
    }

    /// The line with its middle cut out if it has to be, which keeps both the host of a URL and the end of its path.
    func elided(to columns: Int) -> Line {
        guard width > columns, let style = spans.last?.style else { return self }
        let end = String(String(text.reversed()).prefix(columns: columns * 2 / 5).reversed())
        return truncated(to: columns - end.columns) + Line(end, style)
    }

    /// The line without its first "http://" or "https://".
    var withoutScheme: Line {
        var line = self
        for (index, span) in spans.enumerated() {
            guard let mark = span.text.firstRange(of: "://") else { continue }
            let start = span.text[..<mark.lowerBound].lastIndex(of: " ").map(span.text.index(after:))
            line.spans[index].text.removeSubrange((start ?? span.text.startIndex)..<mark.upperBound)
            break
        }
        return line
    }

    /// The bytes for a terminal or a file.
    func rendered(for appearance: Appearance) -> String {
        spans.map { span in
            let text = appearance.isUnicode ? span.text : span.text.inASCII
            return appearance.shows(span.style) ? "\u{1B}[\(span.style.rawValue)m\(text)\u{1B}[m" : text
        }.joined()
    }
}

extension [Line] {
    func joined(by separator: Line) -> Line { dropFirst().reduce(first ?? "") { $0 + separator + $1 } }
    func indented(by columns: Int) -> [Line] { map { $0.isEmpty ? $0 : .spaces(columns) + $0 } }
}

extension [[Line]] {
    /// The blocks that have anything in them, with a blank line between each two.
    var paragraphs: [Line] { [Line](filter { !$0.isEmpty }.joined(separator: [""])) }
}

extension Int {
    /// The number with its thousands set apart, as "12,400".
    var grouped: String { self < 1000 ? String(self) : (self / 1000).grouped + "," + (self % 1000).padded(3) }

    /// This many of something, as "1 job" or "12,400 jobs".
    func of(_ noun: String) -> String { "\(grouped) \(noun)\(self == 1 ? "" : "s")" }
}
