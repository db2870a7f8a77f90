import FoundationEssentials

/// One header line of a request or a response.
public struct Header: Hashable, Sendable {
    /// The name, in its original case.
    public let name: Name
    /// The value as text. Bytes that are not UTF-8 are read as Latin-1, and go out again unchanged.
    public let value: String
    private let isLatin1: Bool

    /// Makes a header. A name or value that HTTP forbids is reported when the request is sent.
    public init(_ name: Name, _ value: String) {
        self.name = name
        self.value = value
        isLatin1 = false
    }

    package init(_ name: Name, bytes: some Collection<UInt8>) {
        self = Array(bytes).withUnsafeBytes { Header(name, bytes: $0) }
    }

    /// Copies a value out of a C library's buffer.
    package init(_ name: Name, bytes: UnsafeRawBufferPointer) {
        // Decoding replaces what is not UTF-8, so it changes the bytes exactly when they are not.
        let text = String(decoding: bytes, as: UTF8.self)
        self.name = name
        isLatin1 = !bytes.allSatisfy { $0 < 0x80 } && !text.utf8.elementsEqual(bytes)
        value = isLatin1 ? String(String.UnicodeScalarView(bytes.map(Unicode.Scalar.init))) : text
    }

    /// Reads "Name: value". Returns nil if there is no colon.
    package init?(line: some Collection<UInt8>) {
        guard let header = Array(line).withUnsafeBytes({ Header(line: $0) }) else { return nil }
        self = header
    }

    /// The same for each line of a response. From another module the generic form runs unspecialised, and slowly.
    package init?(line: UnsafeRawBufferPointer) {
        guard let colon = line.firstIndex(of: UInt8(ascii: ":")) else { return nil }
        let name = String(decoding: UnsafeRawBufferPointer(rebasing: line[..<colon]), as: UTF8.self)
        let value = UnsafeRawBufferPointer(rebasing: line[(colon + 1)...])
        self.init(Name(name), bytes: UnsafeRawBufferPointer(rebasing: value.trimmed))
    }

    /// The value as text, if that is also its bytes.
    var utf8Value: String? { isLatin1 ? nil : value }

    /// The value as it goes on the wire.
    package var valueBytes: Data {
        isLatin1 ? Data(value.unicodeScalars.map { UInt8(truncatingIfNeeded: $0.value) }) : Data(value.utf8)
    }

    /// Appends "Name: value" as it goes on the wire, without a line ending.
    package func appendLine(to bytes: inout [UInt8]) {
        name.rawValue.withBytes { bytes.append(contentsOf: $0) }
        bytes.append(UInt8(ascii: ":"))
        bytes.append(UInt8(ascii: " "))
        if isLatin1 { bytes.append(contentsOf: valueBytes) } else { value.withBytes { bytes.append(contentsOf: $0) } }
    }

    /// Throws unless the header can be sent as one line (RFC 9110, section 5.5). The value is never quoted.
    package func validate() throws(InputError) {
        guard name.rawValue.isToken else { throw InputError("\(name.rawValue.quoted) is not a valid header name") }
        guard value.allBytes({ $0 != 0 && $0 != 10 && $0 != 13 }) else {
            throw InputError("the header \(name) has a line break (CR or LF) or a NUL in its value")
        }
    }
}
