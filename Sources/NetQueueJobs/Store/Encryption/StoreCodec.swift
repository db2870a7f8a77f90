import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Turns jobs, payloads, partitions and metadata into the bytes that a backend stores, and back. This is the one place
/// where they are sealed. Without a key it changes nothing.
///
/// Backends call it as they write and read, so their logs, journals and free pages only ever get sealed bytes, while
/// the jobs that they keep in memory cost no decryption. Each stored value says whether it is sealed, and both forms
/// are read, so a store that is halfway through a conversion can be replayed and recovered.
package struct StoreCodec: Sendable {
    package static let plain = StoreCodec(key: nil, seals: false, isConverting: false)

    /// The format number that starts a sealed value. An earlier release takes it for a newer format, and leaves it alone.
    static let sealedFormat = 48
    private static let sealedHeader = RecordWriter(version: sealedFormat).data
    /// Starts a sealed name. No key, lane, tag or label has a control character.
    private static let nameMarker: Unicode.Scalar = "\u{1}"
    /// The metadata that is needed before the key is known.
    static let plainMetadata: Set = [StoreSession.metadataKey, Keyring.name]

    /// Opens what is sealed.
    package let key: DataKey?
    /// Whether what is written is sealed.
    package let seals: Bool
    /// Whether encryption is being turned on or off, so that the store may hold both forms.
    package let isConverting: Bool

    /// The key for what is written, or nil if that is plain.
    package var sealingKey: DataKey? { seals ? key : nil }

    // MARK: Records

    package func record(of job: QueuedJob) -> Data { seal(record: job.record) }
    package func record(of partition: Partition) -> Data { seal(record: partition.record) }

    package func job(from stored: Data) throws -> QueuedJob { try QueuedJob(record: open(record: stored)) }
    package func partition(from stored: Data) throws -> Partition { try Partition(record: open(record: stored)) }

    /// Decodes a record, or returns nil if it is damaged. A record from a newer release throws.
    package func jobUnlessDamaged(_ stored: Data) throws -> QueuedJob? {
        try RecordError.nilIfDamaged { try job(from: stored) }
    }

    /// A sealed record has a checksum too, which tells damage from a wrong key.
    private func seal(record: Data) -> Data {
        guard let key = sealingKey else { return record }
        var writer = RecordWriter(version: Self.sealedFormat, capacity: record.count + 2 * Cipher.overhead)
        writer.write(key.cipher.encrypt(record, context: Data()))
        return writer.checkedData
    }

    private func open(record stored: Data) throws -> Data {
        guard Self.isSealed(stored) else { return stored }
        var reader = try RecordReader(checked: stored, version: Self.sealedFormat)
        return try (key?.cipher.decrypt(reader.data(), context: Data())).orThrow(EncryptionError.foreignRecord)
    }

    private static func isSealed(_ stored: Data) -> Bool { stored.first == sealedHeader.first }

    // MARK: Payloads

    /// The headers and the body are sealed apart, so that damage to one leaves the other. Each is bound to its job.
    package func seal(_ payload: Payload?, _ part: JobPart, of sequence: Int) -> Payload? {
        guard let key = sealingKey, let payload else { return payload }
        let context = Self.context(part, of: sequence)
        return Payload(
            encodedHeaders: key.cipher.encrypt(payload.encodedHeaders, context: context, after: Self.sealedHeader),
            inlineBody: payload.inlineBody.isEmpty ? Data() : key.cipher.encrypt(payload.inlineBody, context: context))
    }

    /// A damaged half comes back empty, so that it fails its checksum as a plain one would.
    package func open(_ stored: Payload?, _ part: JobPart, of sequence: Int) -> Payload? {
        guard let key, let stored, Self.isSealed(stored.encodedHeaders) else { return stored }
        let context = Self.context(part, of: sequence)
        return Payload(
            encodedHeaders: key.cipher.decrypt(stored.encodedHeaders.dropFirst(), context: context) ?? Data(),
            inlineBody: key.cipher.decrypt(stored.inlineBody, context: context) ?? Data())
    }

    private static func context(_ part: JobPart, of sequence: Int) -> Data {
        withUnsafeBytes(of: Int64(part == .request ? sequence : -sequence).littleEndian) { Data($0) }
    }

    /// Seals one row of a spool that keeps its bodies in rows. One that keeps them in files uses `SealedFile`.
    package func seal(chunk: Data, of body: String, at start: Int) -> Data {
        sealingKey?.cipher.encrypt(chunk, context: Data("\(body) \(start)".utf8)) ?? chunk
    }

    /// Nil if it is damaged. During a conversion, a chunk that does not decrypt is taken to be plain.
    package func open(chunk stored: Data, of body: String, at start: Int) -> Data? {
        guard let key else { return stored }
        return key.cipher.decrypt(stored, context: Data("\(body) \(start)".utf8)) ?? (isConverting ? stored : nil)
    }

    // MARK: Index columns

    /// A job's columns as they are indexed. A lane can be decrypted, since a job with a damaged record still needs it.
    package func columns(of job: QueuedJob) -> JobColumns {
        var columns = JobColumns(of: job)
        guard seals else { return columns }
        columns.lane = columns.lane.map(seal(name:))
        columns.tag = columns.tag.map(hash)
        columns.label = columns.label.map(hash)
        return columns
    }

    /// A key as it is indexed. A version 7 UUID keeps its time in front, so that new jobs still share a page of the
    /// index. Scattering them would make each commit write more as the backlog grows.
    package func column(key: String) -> String {
        guard let sealingKey else { return key }
        var key = key
        let time = key.withUTF8 { text in
            let time = text.prefix(13)
            let isTimeOrdered =
                text.count == 36 && text[13] == UInt8(ascii: "-") && text[14] == UInt8(ascii: "7")
                && time.allSatisfy { $0.hexValue != nil || $0 == UInt8(ascii: "-") }
            return isTimeOrdered ? String(decoding: time, as: UTF8.self) : ""
        }
        return time + String(Self.nameMarker) + sealingKey.encrypt(name: key)
    }

    package func column(label: String) -> String { hash(label) }

    /// The query that finds the same jobs in the stored columns.
    package func stored(_ query: JobQuery) -> JobQuery {
        guard seals else { return query }
        return switch query {
        case .key(let key, let keyspace): .key(column(key: key), keyspace: keyspace)
        case .lane(let lane): .lane(seal(name: lane))
        case .behind(let lane, let after): .behind(inLane: seal(name: lane), after: after)
        case .tag(let tag, let keyspace): .tag(hash(tag), keyspace: keyspace)
        case .label(let label): .label(hash(label))
        case .sequence, .dependents, .unfinished, .marked, .timer, .awaitingStart, .neighbours, .priority,
            .priorityAbove:
            query
        }
    }

    /// The key or lane that a column holds, or nil if it is damaged.
    package func open(name stored: String) -> String? {
        guard let (_, sealed) = stored.cut(at: Self.nameMarker) else { return stored }
        return key?.decrypt(name: sealed)
    }

    private func seal(name: String) -> String { sealingKey.map { Self.seal(name: name, with: $0) } ?? name }
    private func hash(_ name: String) -> String { sealingKey?.hash(name) ?? name }

    private static func seal(name: String, with key: DataKey) -> String { String(nameMarker) + key.encrypt(name: name) }

    // MARK: Metadata

    /// Reads a value with `read`, which takes a stored name. A damaged value comes back empty.
    package func metadata(_ name: String, read: (String) throws -> Data?) rethrows -> Data? {
        guard key != nil else { return try read(name) }
        for stored in storedNames(of: name) {
            if let value = try read(stored) { return open(metadata: value, named: name, storedAs: stored) }
        }
        return nil
    }

    /// Lists values with `read`, which takes the start of their stored names.
    ///
    /// The first two words of a name are sealed apart from the rest, so a prefix of one or two whole words is a range
    /// of the index. Any other prefix reads a wider range.
    package func metadata(withPrefix prefix: String, read: (String) throws -> [String: Data]) rethrows -> [String: Data]
    {
        guard key != nil else { return try read(prefix) }
        let range = isConverting ? "" : Self.words(of: prefix).dropLast().map { seal(name: $0) + " " }.joined()
        var values: [String: Data] = [:]
        for (stored, value) in try read(range) {
            let words = Self.words(of: stored).map(open(name:))
            let name = words.compactMap(\.self).joined(separator: " ")
            if words.contains(nil) {
                // Its name is damaged. The caller learns that there was a value, and can remove it by its stored name.
                if !range.isEmpty { values[stored] = Data() }
            } else if name.utf8.starts(with: prefix.utf8) {
                values[name] = open(metadata: value, named: name, storedAs: stored)
            }
        }
        return values
    }

    /// Stores a value with `write`, which takes it and its name as they are stored. During a conversion, the row of the
    /// other form is removed.
    package func setMetadata(_ value: Data?, for name: String, write: (Data?, String) throws -> Void) rethrows {
        guard let key else { return try write(value, name) }
        let names = storedNames(of: name)
        for stored in names.dropFirst() { try write(nil, stored) }
        try write(names[0] == name ? value : value.map { key.cipher.encrypt($0, context: Data(name.utf8)) }, names[0])
    }

    /// The name under which a value is written, and during a conversion also the one under which it may still be.
    private func storedNames(of name: String) -> [String] {
        guard let key, !Self.plainMetadata.contains(name), name.unicodeScalars.first != Self.nameMarker
        else { return [name] }
        let sealed = Self.words(of: name).map { Self.seal(name: $0, with: key) }.joined(separator: " ")
        guard isConverting else { return [sealed] }
        return seals ? [sealed, name] : [name, sealed]
    }

    private func open(metadata value: Data, named name: String, storedAs stored: String) -> Data {
        stored == name ? value : key?.cipher.decrypt(value, context: Data(name.utf8)) ?? Data()
    }

    private static func words(of name: String) -> [String] {
        name.utf8.split(separator: UInt8(ascii: " "), maxSplits: 2, omittingEmptySubsequences: false)
            .map { String(decoding: $0, as: UTF8.self) }
    }
}
