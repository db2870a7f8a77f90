import FoundationEssentials
import Glibc
import Synchronization

/// An encrypted file of any size, which takes little memory, can be read anywhere, and can be resumed after a crash.
///
/// It is a row of 32 KiB slots, each with one chunk. Numbers are little-endian, and are authenticated with the chunk.
///
///     offset of the chunk's first byte (8) | its length (8) | random nonce | ciphertext | tag
///
/// A sync ends a chunk early, and leaves the rest of its slot as a hole. So synced bytes are never written again, and
/// a torn write cannot harm them. Reading a chunk that fails its tag throws `RecordError.damaged`.
package final class SealedFile: AppendOnlyFile {
    /// Ends the name of a sealed file, which could not be told from a plain one by its contents.
    package static let suffix = ".sealed"
    private static let slotSize = 32 << 10
    private static let headerSize = 16
    private static let capacity = slotSize - headerSize - Cipher.overhead

    private struct Chunk {
        var slot = 0
        var start = 0
        var bytes = Data()

        var end: Int { start + bytes.count }
    }

    private let file: File
    private let cipher: Cipher
    /// The chunk that is being filled, which is not in the file yet, and the one that was read last.
    private let chunks = Mutex((open: Chunk(), lastRead: Chunk()))

    /// Wraps a file. Writing starts at its top, unless ``resume(at:)`` is called first.
    package init(_ file: File, cipher: Cipher) {
        self.file = file
        self.cipher = cipher
    }

    package var path: String { file.path }

    package func size() throws -> Int {
        let stored = try file.size()
        return stored == 0 ? 0 : try chunk(inSlot: (stored - 1) / Self.slotSize)?.end ?? 0
    }

    package func read(at offset: Int, count: Int) throws -> Data {
        try chunks.withLock { chunks in
            var data = Data(capacity: count)
            while data.count < count {
                let position = offset + data.count
                let isUnwritten = !chunks.open.bytes.isEmpty && position >= chunks.open.start
                guard let chunk = isUnwritten ? chunks.open : try find(position, from: chunks.lastRead),
                    position < chunk.end
                else { break }
                if !isUnwritten { chunks.lastRead = chunk }
                data.append(chunk.bytes.dropFirst(position - chunk.start).prefix(count - data.count))
            }
            return data
        }
    }

    package func write(_ data: Data) throws {
        try chunks.withLock { chunks in
            var rest = data
            while !rest.isEmpty {
                let part = rest.prefix(Self.capacity - chunks.open.bytes.count)
                chunks.open.bytes.append(part)
                rest = rest.dropFirst(part.count)
                if chunks.open.bytes.count == Self.capacity { try store(&chunks.open) }
            }
        }
    }

    package func sync() throws {
        try chunks.withLock { if !$0.open.bytes.isEmpty { try store(&$0.open) } }
        try file.sync()
    }

    package func resume(at size: Int) throws {
        try chunks.withLock { chunks in
            chunks = (Chunk(), Chunk())
            guard size > 0 else { return try file.resume(at: 0) }
            guard var last = try find(size - 1, from: Chunk()) else { throw RecordError.damaged }
            let isCut = last.end > size
            last.bytes = last.bytes.prefix(size - last.start)
            let storedEnd = last.slot * Self.slotSize + Self.headerSize + Cipher.overhead + last.bytes.count
            chunks.open = Chunk(slot: last.slot + 1, start: size)
            // Only a file that was plain when it was synced has a chunk that runs on past that point.
            if isCut { try store(&last) }
            try file.resume(at: storedEnd)
        }
    }

    /// Writes a chunk, and leaves the empty one that follows it.
    private func store(_ chunk: inout Chunk) throws {
        let header = withUnsafeBytes(of: (Int64(chunk.start).littleEndian, Int64(chunk.bytes.count).littleEndian)) {
            Data($0)
        }
        try file.seek(to: chunk.slot * Self.slotSize)
        try file.write(cipher.encrypt(chunk.bytes, context: header, after: header))
        chunk = Chunk(slot: chunk.slot + 1, start: chunk.end)
    }

    /// The chunk that holds a byte, or nil past the end.
    ///
    /// Each step skips as many slots as full chunks would take. It therefore never passes the one that it looks for,
    /// and never meets what a crash left after the last sync.
    private func find(_ position: Int, from known: Chunk) throws -> Chunk? {
        var current = known.start <= position ? known : Chunk()
        while position >= current.end {
            let steps = max((position - current.start) / Self.capacity, current.bytes.isEmpty ? 0 : 1)
            guard let next = try chunk(inSlot: current.slot + steps) else { return nil }
            guard (current.end...position).contains(next.start) else { throw RecordError.damaged }
            current = next
        }
        return current
    }

    private func chunk(inSlot slot: Int) throws -> Chunk? {
        let stored = try file.read(at: slot * Self.slotSize, count: Self.slotSize)
        if stored.isEmpty { return nil }
        guard stored.count > Self.headerSize else { throw RecordError.damaged }
        let numbers = stored.withUnsafeBytes { $0.loadUnaligned(as: (Int64, Int64).self) }
        let length = Int(Int64(littleEndian: numbers.1))
        guard (1...Self.capacity).contains(length),
            let bytes = cipher.decrypt(
                stored.dropFirst(Self.headerSize).prefix(length + Cipher.overhead),
                context: stored.prefix(Self.headerSize))
        else { throw RecordError.damaged }
        return Chunk(slot: slot, start: Int(Int64(littleEndian: numbers.0)), bytes: bytes)
    }
}

extension SealedFile {
    private static let draftName = ".converting"

    /// Seals or unseals every file under a folder that is not in that form yet, except those named `except`.
    ///
    /// A new file is synced and renamed into place before the old one is removed, so this can be interrupted, and run
    /// again in either direction. A file that cannot be read to its end keeps what comes before the damage.
    package static func convertFiles(in folder: String, sealing: Bool, with cipher: Cipher, except: String) throws {
        let draft = folder + "/" + draftName
        try Files.remove(draft)
        // After a failure, such as a full disk, the draft must not keep using space.
        defer { unlink(draft) }
        for name in try Files.names(in: folder) where name != except {
            let path = folder + "/" + name
            if Files.exists(path + "/.") {
                try convertFiles(in: path, sealing: sealing, with: cipher, except: except)
            } else if name.hasSuffix(suffix) != sealing {
                let new = try File(draft, flags: O_RDWR | O_CREAT | O_EXCL)
                if sealing {
                    try seal(File(path), into: SealedFile(new, cipher: cipher))
                } else {
                    try SealedFile(File(path), cipher: cipher).unseal(into: new)
                }
                try Files.move(draft, to: sealing ? path + suffix : String(path.dropLast(suffix.count)))
                try Files.syncFolder(folder)
                try Files.remove(path)
            }
        }
        try Files.syncFolder(folder)
    }

    private static func seal(_ plain: File, into sealed: SealedFile) throws {
        try copy(to: sealed) { number in
            let data = try plain.read(at: number * capacity, count: capacity)
            return data.isEmpty ? nil : data
        }
    }

    private func unseal(into plain: File) throws { try Self.copy(to: plain) { try chunk(inSlot: $0)?.bytes } }

    /// Writes the pieces that `read` gives by their numbers, up to the first that is missing or damaged, and syncs.
    private static func copy(to target: some AppendOnlyFile, read: (Int) throws -> Data?) throws {
        func piece(_ number: Int) throws -> Data? {
            do {
                return try RecordError.nilIfDamaged { try read(number) } ?? nil
            } catch let error as SystemError where error.code == EIO {
                return nil
            }
        }
        var number = 0
        while let data = try piece(number) {
            try target.write(data)
            number += 1
            WatchdogProgress.advance()
        }
        try target.sync()
    }
}
