internal import CTOML
import NetQueueCore

/// A value in a TOML document, as parsed by toml++, with its line number for error messages.
struct TOMLNode {
    enum Value {
        /// Members are in the order of the file.
        case table([TOMLNode])
        case array([TOMLNode])
        case string(String)
        case integer(Int)
        case real(Double)
        case boolean(Bool)
        case dateTime
    }

    /// Empty for the root, and in an array.
    let key: String
    let line: Int
    var value: Value

    /// toml++ bounds nested values, but recurses without a bound on dotted keys.
    private static let maxDotsInLine = 1024

    /// Returns the root table of a document.
    static func parse(_ text: String, file: String) throws(ConfigurationError) -> TOMLNode {
        let lines = text.fields(separatedBy: "\n")
        if let index = lines.firstIndex(where: { $0.utf8.count { $0 == UInt8(ascii: ".") } > maxDotsInLine }) {
            throw ConfigurationError(file: file, line: index + 1, reason: "the line is too long; split it")
        }
        var builder = TOMLTreeBuilder()
        // The C visitor carries the builder as a raw pointer.
        withUnsafeMutablePointer(to: &builder) { builder in
            nq_toml_walk(text, text.utf8.count, builder) { builder, event in
                builder?.assumingMemoryBound(to: TOMLTreeBuilder.self).pointee.handle(event)
            }
        }
        if let root = builder.root { return root }
        let line = lines.dropFirst(max(0, builder.failure.line - 1)).first ?? ""
        throw syntaxError(builder.failure, in: line, file: file)
    }

    private static func syntaxError(_ failure: TOMLTreeBuilder.Failure, in line: String, file: String)
        -> ConfigurationError
    {
        // Drop the ", saw …" that ends toml++'s message, since it could quote the start of a password.
        var reason = failure.reason.fields(separatedBy: ",").prefix { !$0.hasPrefix(" saw ") }.joined(separator: ",")
        reason = reason.hasPrefix("Error while parsing") ? reason.cut(at: ":")?.after.trimmed ?? reason : reason
        reason = "not valid TOML at column \(failure.column): \(reason)"
        if line.unicodeScalars.contains("\u{A0}") { reason += "; retype the no-break space that the line has" }
        guard let (key, value) = line.cut(at: "="), !key.trimmed.isEmpty, key.trimmed.utf8.allSatisfy(\.isUnreserved)
        else { return ConfigurationError(file: file, line: failure.line, reason: reason) }
        if let first = value.utf8.trimmed.first, !"\"'[{".utf8.contains(first), !failure.reason.contains("redefine") {
            reason += "; text, durations and sizes go in straight quotes, as in \"30s\""
        }
        return ConfigurationError(file: file, line: failure.line, key: key.trimmed, reason: reason)
    }
}

/// Builds the tree of nodes from the events of the C visitor.
private struct TOMLTreeBuilder {
    typealias Failure = (line: Int, column: Int, reason: String)

    private var open: [(node: TOMLNode, members: [TOMLNode])] = []
    private(set) var root: TOMLNode?
    private(set) var failure: Failure = (1, 1, "")

    mutating func handle(_ event: nq_toml_event) {
        let key = String(decoding: UnsafeRawBufferPointer(start: event.key, count: event.key_size), as: UTF8.self)
        let text = String(decoding: UnsafeRawBufferPointer(start: event.text, count: event.text_size), as: UTF8.self)
        func node(_ value: TOMLNode.Value) -> TOMLNode { TOMLNode(key: key, line: Int(event.line), value: value) }
        switch event.kind {
        case .table: open.append((node(.table([])), []))
        case .array: open.append((node(.array([])), []))
        case .end: closeInnermost()
        case .string: add(node(.string(text)))
        case .integer: add(node(.integer(Int(clamping: event.integer))))
        case .real: add(node(.real(event.real)))
        case .boolean: add(node(.boolean(event.integer != 0)))
        case .moment: add(node(.dateTime))
        case .error: failure = (Int(event.line), Int(event.column), text)
        }
    }

    private mutating func closeInnermost() {
        guard var (node, members) = open.popLast() else { return }
        members.sort { $0.line < $1.line }
        node.value = if case .table = node.value { .table(members) } else { .array(members) }
        add(node)
    }

    private mutating func add(_ node: TOMLNode) {
        if open.isEmpty { root = node } else { open[open.count - 1].members.append(node) }
    }
}
