import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// The spool of the SQLite and File stores: a folder with one file for each large body, holding exactly its bytes.
final class FileSpool: Spool {
    private static let writebackStep = 4 << 20

    private let folder: String
    /// The prefix of this run's file names. Those are never orphans, since a file is written before its job is stored.
    private let runPrefix = SecureRandom.bytes(4).hex
    /// Runs fsync and unlink, which are slow for large files, so that they do not delay reads and writes.
    private let syncExecutor: BlockingExecutor
    /// Each file's modification time when its digest was last verified, so that probes need not hash it again.
    private let verified = Mutex<[String: Int]>([:])
    /// How far the search for orphans of earlier runs has come. It reads the folder in parts, since that can be large.
    private let search = Mutex<(reader: FolderReader?, isDone: Bool)>((nil, false))

    init(folder: String) throws {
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
            do throws(SystemError) {
                let file = try File(self.path(name))
                return try file.size() == body.size ? (file, try file.modificationTime()) : nil
            } catch  where error.isMissingFile {
                return nil as (File, Int)?
            }
        }.orThrow(RecordError.damaged)

        let checked = RawBody(length: body.size) {
            VerifyingStream(file, body) { self.verified.withLock { $0[name] = nil } }
        }
        if verified.withLock({ $0[name] }) != modified {
            for try await _ in checked { try Task.checkCancellation() }
            remember(name, intactAt: modified)
        }
        return checked
    }

    func read(_ name: String, range: Range<Int>) async throws -> RawBody {
        let file = try await BlockingExecutor.files().run { try self.file(name, holding: range.upperBound) }
        return RawBody(file: file, range: range)
    }

    func resume(_ name: String, at size: Int) async throws -> any SpoolWriter {
        let file = try await syncExecutor.run {
            let file = try self.file(name, holding: size, flags: O_WRONLY | O_APPEND)
            // Truncating to the same size would still write the inode, at every probe of a server that is offline.
            if try file.size() > size { try file.truncate(to: size) }
            return file
        }
        return Writer(name: name, file: file, spool: self)
    }

    private func file(_ name: String, holding size: Int, flags: Int32 = O_RDONLY) throws -> File {
        let file: File
        do {
            file = try File(path(name), flags: flags)
        } catch  where error.isMissingFile {
            throw RecordError.damaged
        }
        guard try file.size() >= size else { throw RecordError.damaged }
        return file
    }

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
        let orphans = try names.filter { try !$0.hasPrefix(runPrefix) && !isInUse($0) }
        if !orphans.isEmpty { remove(orphans) }
        return names.count == partSize
    }

    private func path(_ name: String) -> String { folder + "/" + name }

    private func remember(_ name: String, intactAt modified: Int) {
        verified.withLock { verified in
            if verified.count >= 1024 { verified.remove(at: verified.startIndex) }
            verified[name] = modified
        }
    }

    private final class Writer: SpoolWriter {
        let name: String
        private let file: File
        private let spool: FileSpool
        private let isNameSynced = Atomic(false)
        private let appended = Atomic(0)

        init(name: String, file: File, spool: FileSpool) {
            self.name = name
            self.file = file
            self.spool = spool
        }

        func append(_ data: Data) async throws {
            try await BlockingExecutor.files().run { [file] in try file.write(data) }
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
            try file.sync()
            guard !isNameSynced.load(ordering: .relaxed) else { return }
            try Files.syncFolder(spool.folder)
            isNameSynced.store(true, ordering: .relaxed)
        }
    }
}

/// Reads a spooled file off the event loop, verifying its digest on the way.
private final class VerifyingStream: BodyStream {
    private static let chunkSize = 256 << 10

    private let file: File
    private let check: Mutex<BodyCheck>
    private let onDamage: @Sendable () -> Void

    init(_ file: File, _ expected: StoredBody, onDamage: @escaping @Sendable () -> Void) {
        self.file = file
        self.onDamage = onDamage
        check = Mutex(BodyCheck(of: expected))
    }

    func read() async throws -> Data? {
        try await BlockingExecutor.files().run { [self] in
            try check.withLock { check in
                guard !check.unread.isEmpty else { return nil }
                let chunk = try file.read(at: check.unread.lowerBound, count: min(Self.chunkSize, check.unread.count))
                if check.passes(chunk) { return chunk }
                onDamage()
                throw RecordError.damaged
            }
        }
    }
}
