import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// How bodies become one request. It is stored with a batch, so that changed settings never change that batch's bytes.
struct BatchEncoding: Equatable, Sendable {
    var format: BatchSettings.Format
    var wrap: String?
    /// In place of the jobs' own path and query.
    var path: String?
    var isCompressed = false

    /// A body as it stands in a batch, or nil if it is not valid for the format.
    func piece(from body: Data) -> Data? {
        guard !body.isEmpty else { return nil }
        guard format == .json else { return body }
        guard (try? JSON.validate(body)) != nil else { return nil }
        let byteOrderMark = "\u{FEFF}".utf8
        let value = Self.trimmed(body.dropFirst(body.starts(with: byteOrderMark) ? byteOrderMark.count : 0))
        return value.first == UInt8(ascii: "[") ? Self.trimmed(value.dropFirst().dropLast()) : value
    }

    /// What comes before and after the pieces.
    var frame: (start: Data, end: Data) {
        guard format == .json else { return (Data(), Data()) }
        guard let wrap else { return (Data("[".utf8), Data("]".utf8)) }
        return (Data("{\(JSON.string(wrap)):[".utf8), Data("]}".utf8))
    }

    /// The byte that goes between two pieces, if any. `earlier` is the last that is not empty, as an empty array is.
    func separator(between earlier: Data?, and later: Data) -> UInt8? {
        guard let earlier, !later.isEmpty else { return nil }
        return switch format {
        case .lines: earlier.last == UInt8(ascii: "\n") ? nil : UInt8(ascii: "\n")
        case .json: UInt8(ascii: ",")
        case .bytes: nil
        }
    }

    func joined(_ pieces: some Sequence<Data>) -> Data {
        var (body, end) = frame
        var earlier: Data?
        for piece in pieces where !piece.isEmpty {
            if let separator = separator(between: earlier, and: piece) { body.append(separator) }
            body.append(piece)
            earlier = piece
        }
        body.append(end)
        return body
    }

    private static func trimmed(_ text: Data) -> Data {
        guard let first = text.firstIndex(where: { $0 > 0x20 }), let last = text.lastIndex(where: { $0 > 0x20 }) else {
            return Data()
        }
        return text[first...last]
    }
}

/// One job's part of a batch that is being built.
struct BatchEntry: Sendable {
    var id: JobID
    var key: String
    var piece: Data
}

/// A batch as it goes on the wire.
struct EncodedBatch: Sendable {
    /// `isCompressed` is false if compressing saved nothing.
    private(set) var encoding: BatchEncoding
    let body: Data
    /// A version 8 UUID (RFC 9562), made from the members' keys and the body. So one key never stands for two bodies,
    /// and jobs that form the same batch again, as after a retry or a replay, give it the same key.
    let key: String
    let count: Int
    /// A limit on the joined size that splits it about in half.
    let halfSize: Int

    init(_ entries: [BatchEntry], _ wanted: BatchEncoding) throws {
        let joined = wanted.joined(entries.lazy.map(\.piece))
        let compressed = wanted.isCompressed ? try Gzip.compressed(joined) : nil
        encoding = wanted
        encoding.isCompressed = compressed != nil
        body = compressed ?? joined
        count = entries.count

        let firstHalf = wanted.joined(entries.prefix((count + 1) / 2).lazy.map(\.piece)).count
        halfSize = min(max(firstHalf, joined.count / 2), joined.count * 3 / 4)

        var writer = RecordWriter(version: 1)
        writer.write(entries) { $0.write($1.key) }
        writer.write(Digest(of: body))
        let digest = writer.digest
        key = NewJob.uuid(high: digest.high & ~0xF000 | 0x8000, low: 1 << 63 | digest.low >> 2)
    }
}

extension BatchEncoding {
    init(from reader: inout RecordReader) throws {
        format = try BatchSettings.Format(rawValue: reader.string()).orThrow(RecordError.unknownValue)
        wrap = try reader.optionalString()
        path = try reader.optionalString()
        isCompressed = try reader.bool()
    }

    func write(to writer: inout RecordWriter) {
        writer.write(format.rawValue)
        writer.write(optional: wrap)
        writer.write(optional: path)
        writer.write(isCompressed)
    }
}
