import FoundationEssentials
import Glibc
import NetQueueCore

/// Finds the top-level JSON objects in an import file as it streams in, for `StagedImport`. It does no I/O.
///
/// Splitting at line breaks would not do, since objects may span lines or be the elements of one array. Nor would a
/// JSON parser, which needs a whole object in memory, while one body may have gigabytes. So this tracks only brackets
/// and strings, and emits a long body in pieces as it passes. Only the body's tail stays in the object.
struct JSONObjectSplitter {
    enum Piece: Equatable {
        /// The next part of the coming object's body, with its JSON escapes decoded.
        case body(Data, isBase64: Bool)
        case object(Data)
    }

    /// The most that an object may hold besides `body` or `body_base64`.
    static let objectLimit = 16 << 20

    /// The line on which the current object began. Between objects, the current line.
    var line: Int { depth > 0 ? firstLine : currentLine }

    private let bodyPieceSize: Int
    private var currentLine = 1
    private var firstLine = 1
    private var previous: UInt8 = 0
    private var isInArray = false
    private var object: [UInt8] = []
    private var depth = 0
    /// Where the contents of the open string begin in `object`.
    private var stringStart: Int?
    /// How many bytes of an escape are still to come.
    private var escapeLength = 0
    private var lastString = 0..<0
    /// Set while a body is being read: whether it is base64.
    private var bodyIsBase64: Bool?
    private var hasCutBody = false

    init(bodyPieceSize: Int = 256 << 10) { self.bodyPieceSize = bodyPieceSize }

    /// Takes more of the file, as UTF-8. `emit` gets each piece with the line on which its object began.
    mutating func feed(_ text: Data, emit: (Piece, _ line: Int) throws -> Void) throws {
        var rest = ([UInt8](text) + [0])[...]
        while rest.count > 1, let byte = rest.popFirst() {
            if let start = stringStart {
                if let isBase64 = bodyIsBase64, object.count - start >= bodyPieceSize, canCut(before: byte) {
                    try emit(.body(try cutBody(from: start), isBase64: isBase64), firstLine)
                }
                try readInString(byte, from: start)
            } else if depth > 0 {
                try readInObject(byte)
                if depth == 0 { try finishObject(emit) }
            } else {
                try readBetweenObjects(byte)
            }
            if byte == 13 || (byte == 10 && previous != 13) { currentLine += 1 }
            previous = byte
            if stringStart != nil, escapeLength == 0 { takePlainText(from: &rest) }
        }
        guard object.count <= Self.objectLimit else {
            throw InputError(
                "the job does not end within \(Self.objectLimit.asByteSize); close its braces, or give a large "
                    + "body as body or body_base64")
        }
    }

    /// Throws if the file stops in the middle of something.
    func finish() throws(InputError) {
        if depth > 0 { throw InputError("the job's JSON object is never closed; is the file cut short?") }
        if isInArray { throw InputError("the array is never closed; is the file cut short?") }
    }

    private mutating func readBetweenObjects(_ byte: UInt8) throws(InputError) {
        switch Unicode.Scalar(byte) {
        case "{":
            object = [byte]
            depth = 1
            firstLine = currentLine
            hasCutBody = false
            lastString = 0..<0
        case "[" where !isInArray: isInArray = true
        case "]" where isInArray: isInArray = false
        // Also skip the byte order marks inside concatenated files, and DOS's end-of-file mark.
        case " ", "\t", "\r", "\n", ",", "\u{EF}", "\u{BB}", "\u{BF}", "\u{1A}": break
        default: throw InputError(#"expected a JSON object, such as {"url": "https://example.com/"}"#)
        }
    }

    private mutating func readInObject(_ byte: UInt8) throws(InputError) {
        object.append(byte)
        switch Unicode.Scalar(byte) {
        case "{", "[": depth += 1
        case "}", "]": depth -= 1
        case "\"":
            stringStart = object.count
            // If only a colon separates this string from the last, that one was its member's name.
            guard depth == 1, object[lastString.endIndex...].dropFirst().dropLast().trimmed == [UInt8(ascii: ":")]
            else { return }
            let name = ImportLine.canonical(String(decoding: object[lastString], as: UTF8.self))
            guard name == "body" || name == "body_base64" else { return }
            guard !hasCutBody else { throw ImportLine.severalBodies }
            bodyIsBase64 = name != "body"
        default: break
        }
    }

    private mutating func readInString(_ byte: UInt8, from start: Int) throws(InputError) {
        if byte == 10 || byte == 13 { throw InputError("a string is not closed; write a line break in one as \\n") }
        if escapeLength > 0 {
            escapeLength = byte == UInt8(ascii: "u") && previous == UInt8(ascii: "\\") ? 4 : escapeLength - 1
        } else if byte == UInt8(ascii: "\\") {
            escapeLength = 1
        } else if byte == UInt8(ascii: "\"") {
            lastString = start..<object.count
            stringStart = nil
            bodyIsBase64 = nil
        }
        object.append(byte)
    }

    /// Copies a string up to its next quote, backslash or line break in one step. Most of a large file is such text.
    private mutating func takePlainText(from rest: inout ArraySlice<UInt8>) {
        // strcspn(3) reads up to a NUL, and `rest` ends with one.
        let count = rest.withUnsafeBytes { bytes in
            bytes.baseAddress.map { Int(strcspn($0.assumingMemoryBound(to: CChar.self), "\"\\\r\n")) } ?? 0
        }
        object += rest.prefix(count)
        rest = rest.dropFirst(count)
    }

    private mutating func finishObject(_ emit: (Piece, Int) throws -> Void) throws {
        // Keep `depth` above zero during `emit`, so that `line` blames an error on the object's first line.
        depth = 1
        try emit(.object(Data(object)), firstLine)
        object = []
        depth = 0
    }

    /// A cut must not fall inside an escape, a character, or a surrogate pair.
    private func canCut(before byte: UInt8) -> Bool {
        let tail = object.suffix(6).map(\.asciiLowercased)
        let endsInLeadSurrogate = tail.count == 6 && tail.starts(with: "\\ud".utf8) && "89ab".utf8.contains(tail[3])
        return escapeLength == 0 && byte & 0xC0 != 0x80 && !endsInLeadSurrogate
    }

    private mutating func cutBody(from start: Int) throws(InputError) -> Data {
        let piece = Data(object[start...])
        object.removeLast(piece.count)
        hasCutBody = true
        if bodyIsBase64 == true, !piece.contains(UInt8(ascii: "\\")) { return piece }
        do {
            return Data((try JSON(parsing: Data("\"".utf8) + piece + "\"".utf8).string ?? "").utf8)
        } catch {
            throw InputError("the body is not valid JSON: \(error.reason)")
        }
    }
}
