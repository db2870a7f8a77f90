import FoundationEssentials

/// A JSON document as text, with an index through which a JSON Pointer finds its value without a tree or a scan.
///
/// Only large arrays and objects are indexed. A lookup goes through those, and parses the value at which it ends.
package struct JSONIndex: Sendable {
    /// A value up to this size is parsed whole. It is also the distance between the indexed elements of an array.
    private static let span = 2 << 10

    /// An indexed member or element. The offsets are 32 bits wide, since there may be millions of members.
    private struct Entry: Comparable {
        /// The hash of a member's name, or an element's position.
        let key: UInt32
        /// Where the member's name or the element starts.
        let offset: UInt32

        static func < (left: Self, right: Self) -> Bool { (left.key, left.offset) < (right.key, right.offset) }
    }

    private let bytes: [UInt8]
    private let root: Int
    /// The large arrays and objects, by where they start. Their entries are sorted.
    private var containers: [Int: (end: Int, entries: [Entry])] = [:]

    /// Throws what ``JSON/init(parsing:)`` would. The text must be under 4 GiB.
    package init(_ text: [UInt8]) throws(JSON.SyntaxError) {
        try JSON.validate(bytes: text)
        bytes = text
        let start = text.starts(with: "\u{FEFF}".utf8) ? 3 : 0
        root = text[start...].firstIndex { !$0.isWhitespace } ?? start
        var entries: [Entry] = []
        _ = indexValue(at: root, collectingIn: &entries)
    }

    /// The bytes that the text and its index take.
    package var size: Int {
        containers.values.reduce(bytes.count) { $0 + 64 + $1.entries.count * MemoryLayout<Entry>.stride }
    }

    /// The value that ``JSON/value(atPointer:)`` would find.
    package func value(atPointer pointer: String) -> JSON? {
        guard var path = JSON.path(of: pointer)?[...] else { return nil }
        var start = root
        while let entries = containers[start]?.entries, let step = path.popFirst() {
            let isArray = bytes[start] == UInt8(ascii: "[")
            guard let child = isArray ? element(step, among: entries) : member(step, among: entries) else { return nil }
            start = child
        }
        return parseValue(at: start)?.value(at: Array(path))
    }

    private func element(_ step: String, among entries: [Entry]) -> Int? {
        guard let position = UInt32(step), String(position) == step,
            let nearest = entries[..<Self.count(of: entries, upTo: position)].last
        else { return nil }
        var start = Int(nearest.offset)
        for _ in nearest.key..<position {
            guard let next = item(after: end(ofValueAt: start)) else { return nil }
            start = next
        }
        return start
    }

    /// Of two members with one name, the last counts.
    private func member(_ name: String, among entries: [Entry]) -> Int? {
        let key = Self.hash(name)
        let found = entries[..<Self.count(of: entries, upTo: key)].reversed().prefix { $0.key == key }
            .first { parseValue(at: Int($0.offset))?.string == name }
        return found.map { value(afterNameAt: Int($0.offset)) }
    }

    /// How many of the sorted entries have a key that is at most `key`.
    private static func count(of entries: [Entry], upTo key: UInt32) -> Int {
        var range = entries.indices
        while !range.isEmpty {
            let middle = range.lowerBound + range.count / 2
            range = entries[middle].key <= key ? middle + 1..<range.upperBound : range.lowerBound..<middle
        }
        return range.lowerBound
    }

    private func parseValue(at start: Int) -> JSON? { try? JSON(parsing: Data(bytes[start..<end(ofValueAt: start)])) }

    // MARK: Scanning. The text is valid, so nothing here checks its syntax.

    /// Indexes a value, and returns its end. `entries` is a stack that all containers share, so that a small one
    /// allocates nothing.
    private mutating func indexValue(at start: Int, collectingIn entries: inout [Entry]) -> Int {
        guard isContainer(at: start) else { return end(ofScalarAt: start) }
        let isArray = bytes[start] == UInt8(ascii: "[")
        let base = entries.count
        var last = skipWhitespace(from: start + 1)
        var next = isClosing(at: last) ? nil : last
        var position: UInt32 = 0
        while let child = next {
            if !isArray {
                entries.append(Entry(key: hashOfName(at: child), offset: UInt32(child)))
            } else if position == 0 || child - Int(entries[entries.count - 1].offset) > Self.span {
                entries.append(Entry(key: position, offset: UInt32(child)))
            }
            last = indexValue(at: isArray ? child : value(afterNameAt: child), collectingIn: &entries)
            next = item(after: last)
            position += 1
        }
        let end = skipWhitespace(from: last) + 1
        if end - start > Self.span { containers[start] = (end, entries[base...].sorted()) }
        entries.removeLast(entries.count - base)
        return end
    }

    private func end(ofValueAt start: Int) -> Int {
        guard isContainer(at: start) else { return end(ofScalarAt: start) }
        if let indexed = containers[start] { return indexed.end }
        var depth = 0
        var offset = start
        repeat {
            if isContainer(at: offset) { depth += 1 } else if isClosing(at: offset) { depth -= 1 }
            offset = bytes[offset] == UInt8(ascii: "\"") ? end(ofScalarAt: offset) : offset + 1
        } while depth > 0
        return offset
    }

    private func end(ofScalarAt start: Int) -> Int {
        var offset = start + 1
        if bytes[start] == UInt8(ascii: "\"") {
            while bytes[offset] != UInt8(ascii: "\"") { offset += bytes[offset] == UInt8(ascii: "\\") ? 2 : 1 }
            return offset + 1
        }
        while offset < bytes.count, bytes[offset] != UInt8(ascii: ","), !isClosing(at: offset),
            !bytes[offset].isWhitespace
        {
            offset += 1
        }
        return offset
    }

    /// The start of the next member or element, or nil if the container ends.
    private func item(after end: Int) -> Int? {
        let separator = skipWhitespace(from: end)
        return bytes[separator] == UInt8(ascii: ",") ? skipWhitespace(from: separator + 1) : nil
    }

    private func value(afterNameAt start: Int) -> Int {
        skipWhitespace(from: skipWhitespace(from: end(ofScalarAt: start)) + 1)
    }

    private func hashOfName(at start: Int) -> UInt32 {
        let written = bytes[start + 1..<end(ofScalarAt: start) - 1]
        guard written.contains(UInt8(ascii: "\\")) else { return Self.hash(String(decoding: written, as: UTF8.self)) }
        return Self.hash(parseValue(at: start)?.string ?? "")
    }

    /// A string's own hash, so that names match here exactly when they do in a parsed object.
    private static func hash(_ name: String) -> UInt32 { UInt32(truncatingIfNeeded: name.hashValue) }

    private func skipWhitespace(from start: Int) -> Int {
        var offset = start
        while bytes[offset].isWhitespace { offset += 1 }
        return offset
    }

    private func isContainer(at offset: Int) -> Bool {
        bytes[offset] == UInt8(ascii: "{") || bytes[offset] == UInt8(ascii: "[")
    }

    private func isClosing(at offset: Int) -> Bool {
        bytes[offset] == UInt8(ascii: "}") || bytes[offset] == UInt8(ascii: "]")
    }
}
