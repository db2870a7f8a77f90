import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// The spool of the SQLite and File stores: a folder with one file for each large body, holding exactly its bytes. In an
/// encrypted store, each is a `SealedFile`.
final class FileSpool: Spool {
    private static let writebackStep = 4 << 20

    private let folder: String
    private let cipher: Cipher?
    /// The prefix of this run's file names. Those are never orphans, since a file is written before its job is stored.
    private let runPrefix = SecureRandom.bytes(4).hex
    /// Runs fsync and unlink, which are slow for large files, so that they do not delay reads and writes.
    private let syncExecutor: BlockingExecutor
    /// Each file's modification time when its digest was last verified, so that probes need not hash it again.
    private let verified = Mutex<[String: Int]>([:])
    /// How far the search for orphans of earlier runs has come. It reads the folder in parts, since that can be large.
    private let search = Mutex<(reader: FolderReader?, isDone: Bool)>((nil, false))

    init(folder: String, codec: StoreCodec) throws {
        cipher = codec.sealingKey?.cipher
        try Files.createFolder(folder)
        self.folder = folder
        syncExecutor = try BlockingExecutor(name: "netqueue-spool")
    }

    func create() async throws -> any SpoolWriter {
        let name = runPrefix + SecureRandom.bytes(12).hex
        let file = try await BlockingExecutor.files().run {
            try File(self.path(name), flags: O_WRONLY | O_CREAT | O_EXCL)
        }
        return Writer(name: name, file: file, spool: self)
    }

    func open(_ name: String, expecting body: StoredBody) async throws -> RawBody {
        let (file, modified) = try await BlockingExecutor.files().run {
            let file = try self.file(name)
            guard try self.contents(of: file).size() == body.size else { throw RecordError.damaged }
            return (file, try file.modificationTime())
        }

        let checked = RawBody(length: body.size) {
            VerifyingStream(self.contents(of: file), body) { self.verified.withLock { $0[name] = nil } }
        }
        if verified.withLock({ $0[name] }) != modified {
            for try await _ in checked { try Task.checkCancellation() }
            remember(name, intactAt: modified)
        }
        return checked
    }

    func read(_ name: String, range: Range<Int>) async throws -> RawBody {
        let file = try await BlockingExecutor.files().run { try self.file(name, holding: range.upperBound) }
        return RawBody(file: contents(of: file), range: range)
    }

    func resume(_ name: String, at size: Int) async throws -> any SpoolWriter {
        try await syncExecutor.run {
            let writer = Writer(name: name, file: try self.file(name, holding: size, flags: O_RDWR), spool: self)
            try writer.contents.resume(at: size)
            return writer
        }
    }

    private func file(_ name: String, holding size: Int = 0, flags: Int32 = O_RDONLY) throws -> File {
        do {
            let file = try File(path(name), flags: flags)
            if size > 0, try contents(of: file).read(at: size - 1, count: 1).isEmpty { throw RecordError.damaged }
            return file
        } catch let error as SystemError where error.isMissingFile {
            throw RecordError.damaged
        }
    }

    private func contents(of file: File) -> any AppendOnlyFile { cipher.map { SealedFile(file, cipher: $0) } ?? file }

    func remove(_ names: [String]) {
        verified.withLock { for name in names { $0[name] = nil } }
        syncExecutor.execute { for name in names { unlink(self.path(name)) } }
    }

    func removeOrphans(isInUse: (String) throws -> Bool) throws -> Bool {
        let partSize = 256
        let names = try search.withLock { search -> [String] in
            guard !search.isDone else { return [] }
            if search.reader == nil { search.reader = try FolderReader(folder) }
            let names = try search.reader?.next(upTo: partSize) ?? []
            if names.count < partSize { search = (nil, true) }
            return names
        }
        let bodies = names.map { $0.hasSuffix(suffix) ? String($0.dropLast(suffix.count)) : $0 }
        let orphans = try bodies.filter { try !$0.hasPrefix(runPrefix) && !isInUse($0) }
        if !orphans.isEmpty { remove(orphans) }
        return names.count == partSize
    }

    private var suffix: String { cipher == nil ? "" : SealedFile.suffix }
    private func path(_ name: String) -> String { folder + "/" + name + suffix }

    private func remember(_ name: String, intactAt modified: Int) {
        verified.withLock { verified in
            if verified.count >= 1024 { verified.remove(at: verified.startIndex) }
            verified[name] = modified
        }
    }

    private final class Writer: SpoolWriter {
        let name: String
        let contents: any AppendOnlyFile
        private let file: File
        private let spool: FileSpool
        private let isNameSynced = Atomic(false)
        private let appended = Atomic(0)

        init(name: String, file: File, spool: FileSpool) {
            self.name = name
            self.file = file
            self.spool = spool
            contents = spool.contents(of: file)
        }

        func append(_ data: Data) async throws {
            try await BlockingExecutor.files().run { [contents] in try contents.write(data) }
            // The disk works while the rest arrives, where it would otherwise have all of it to do at the sync.
            let (before, after) = appended.add(data.count, ordering: .relaxed)
            if before / writebackStep != after / writebackStep {
                spool.syncExecutor.execute { [file] in file.startWriteback() }
            }
        }

        func sync() async throws { try await spool.syncExecutor.run { try self.syncNow() } }

        func finish() async throws {
            try await spool.syncExecutor.run { [self] in
                try syncNow()
                spool.remember(name, intactAt: try file.modificationTime())
            }
        }

        private func syncNow() throws {
            try contents.sync()
            guard !isNameSynced.load(ordering: .relaxed) else { return }
            try Files.syncFolder(spool.folder)
            isNameSynced.store(true, ordering: .relaxed)
        }
    }
}

/// Reads a spooled file off the event loop, verifying its digest on the way.
private final class VerifyingStream: BodyStream {
    private static let chunkSize = 256 << 10

    private let file: any AppendOnlyFile
    private let check: Mutex<BodyCheck>
    private let onDamage: @Sendable () -> Void

    init(_ file: any AppendOnlyFile, _ expected: StoredBody, onDamage: @escaping @Sendable () -> Void) {
        self.file = file
        self.onDamage = onDamage
        check = Mutex(BodyCheck(of: expected))
    }

    func read() async throws -> Data? {
        try await BlockingExecutor.files().run { [self] in
            try check.withLock { check in
                guard !check.unread.isEmpty else { return nil }
                let range = check.unread.prefix(Self.chunkSize)
                let chunk = try RecordError.nilIfDamaged { try file.read(at: range.lowerBound, count: range.count) }
                if let chunk, check.passes(chunk) { return chunk }
                onDamage()
                throw RecordError.damaged
            }
        }
    }
}
