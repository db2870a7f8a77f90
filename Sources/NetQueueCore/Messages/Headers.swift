import NetQueueSystem

/// Header lines in their original order, repeats included.
public struct Headers: Hashable, Sendable, RandomAccessCollection, ExpressibleByDictionaryLiteral {
    private var lines: [Header]

    /// Makes headers from lines.
    public init(_ lines: [Header] = []) { self.lines = lines }

    /// Makes headers from a literal, keeping its order.
    public init(dictionaryLiteral pairs: (Header.Name, String)...) { lines = pairs.map { Header($0, $1) } }

    /// Visits the lines in order.
    public func makeIterator() -> IndexingIterator<[Header]> { lines.makeIterator() }

    /// The position of the first line.
    public var startIndex: Int { lines.startIndex }
    /// The position after the last line.
    public var endIndex: Int { lines.endIndex }
    /// The line at a position.
    public subscript(position: Int) -> Header { lines[position] }

    /// A header's value, with repeats joined by commas. Setting it replaces every line of that name.
    public subscript(name: Header.Name) -> String? {
        get {
            var joined: String?
            for line in lines where line.name == name { joined = joined.map { "\($0), \(line.value)" } ?? line.value }
            return joined
        }
        set {
            if contains(name) { lines.removeAll { $0.name == name } }
            if let newValue { lines.append(Header(name, newValue)) }
        }
    }

    /// The value of each line with this name. `Set-Cookie` must be read this way.
    public func values(of name: Header.Name) -> [String] { lines.compactMap { $0.name == name ? $0.value : nil } }

    /// Whether there is a line with this name.
    public func contains(_ name: Header.Name) -> Bool { lines.contains { $0.name == name } }

    /// Adds a line after the others.
    public mutating func append(_ header: Header) { lines.append(header) }

    /// Removes the lines that match.
    public mutating func removeAll(where matches: (Header) -> Bool) { lines.removeAll(where: matches) }

    /// Whether the two would go on the wire alike. `==` is looser: it ignores the case of names, and takes the composed
    /// and decomposed forms of a character as equal.
    package func hasSameBytes(as other: Headers) -> Bool {
        let isSameArray = lines.withUnsafeBufferPointer { own in
            other.lines.withUnsafeBufferPointer { $0.baseAddress == own.baseAddress && $0.count == own.count }
        }
        return isSameArray || lines.elementsEqual(other.lines) { $0.hasSameBytes(as: $1) }
    }

    /// Removes the hop-by-hop headers, including those that `Connection` names.
    package mutating func removeHopByHop() {
        guard lines.contains(where: { Header.Name.hopByHop.contains($0.name) }) else { return }
        let named = self[.connection]?.utf8.split(separator: UInt8(ascii: ",")) ?? []
        let names = Header.Name.hopByHop + named.map { Header.Name(String(decoding: $0.trimmed, as: UTF8.self)) }
        lines.removeAll { names.contains($0.name) }
    }
}

// The stored form of headers, in the queue and the cache: a count, and then each name with its value's exact bytes.
extension RecordWriter {
    package mutating func write(_ headers: Headers) {
        write(headers.count)
        for header in headers {
            write(header.name.rawValue)
            if let text = header.utf8Value { write(text) } else { write(header.valueBytes) }
        }
    }
}

extension RecordReader {
    package mutating func headers() throws -> Headers {
        Headers(
            try list { reader in
                let name = Header.Name(try reader.string())
                return try reader.bytes().withUnsafeBytes { Header(name, bytes: $0) }
            })
    }
}
