internal import CSQLite
import Glibc

/// SQLite's own file system layer, with adjacent writes gathered into one system call.
///
/// SQLite writes each page of its log in two calls, neither of them aligned. A write that is held back here goes out
/// before anything that could observe it, and its failure is reported by the next sync at the latest. So this is only
/// for a connection that syncs every commit and has the database to itself.
enum GatheringVFS {
    /// Registers the layer, and is its name.
    static let name: String = {
        let name = "netqueue-gathering"
        let vfs = UnsafeMutablePointer<sqlite3_vfs>.allocate(capacity: 1)
        vfs.initialize(to: base.pointee)
        vfs.pointee.zName = UnsafePointer(strdup(name))
        vfs.pointee.szOsFile += Int32(MemoryLayout<GatheringFile>.stride)
        vfs.pointee.xOpen = { GatheringVFS.open($1, as: $2, flags: $3, granted: $4) }
        sqlite3_vfs_register(vfs, 0)
        return name
    }()

    // These two never change once they are made.
    nonisolated(unsafe) private static let base: UnsafeMutablePointer<sqlite3_vfs> = sqlite3_vfs_find(nil)
    nonisolated(unsafe) private static let methods: UnsafePointer<sqlite3_io_methods> = {
        // Version 1 has no shared memory, so SQLite allows a log only with exclusive locking.
        var table = sqlite3_io_methods()
        table.iVersion = 1
        table.xWrite = { Handle($0).write($1, count: Int($2), at: $3) }
        table.xRead = { Handle($0).read($1, count: Int($2), at: $3) }
        table.xSync = { file, flags in Handle(file).afterFlush { $0.xSync($1, flags) } }
        table.xTruncate = { file, size in Handle(file).afterFlush { $0.xTruncate($1, size) } }
        table.xFileSize = { Handle($0).size(into: $1) }
        table.xClose = { Handle($0).close() }
        table.xLock = { Handle($0).calls.xLock(Handle($0).inner, $1) }
        table.xUnlock = { Handle($0).calls.xUnlock(Handle($0).inner, $1) }
        table.xCheckReservedLock = { Handle($0).calls.xCheckReservedLock(Handle($0).inner, $1) }
        table.xFileControl = { Handle($0).calls.xFileControl(Handle($0).inner, $1, $2) }
        table.xSectorSize = { Handle($0).calls.xSectorSize(Handle($0).inner) }
        table.xDeviceCharacteristics = { Handle($0).calls.xDeviceCharacteristics(Handle($0).inner) }
        let methods = UnsafeMutablePointer<sqlite3_io_methods>.allocate(capacity: 1)
        methods.initialize(to: table)
        return UnsafePointer(methods)
    }()

    private static func open(
        _ path: UnsafePointer<CChar>?, as file: UnsafeMutablePointer<sqlite3_file>!, flags: Int32,
        granted: UnsafeMutablePointer<Int32>?
    ) -> Int32 {
        // Temporary files are never synced, so they are left to SQLite.
        guard flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL) != 0 else {
            return base.pointee.xOpen(base, path, file, flags, granted)
        }
        let handle = Handle(file)
        file.pointee.pMethods = nil
        let code = base.pointee.xOpen(base, path, handle.inner, flags, granted)
        guard code == SQLITE_OK else { return code }
        // Otherwise SQLite pads a commit with bytes that it writes after the sync, and those must not be held back.
        let endsWithSync = handle.calls.xDeviceCharacteristics(handle.inner) & SQLITE_IOCAP_POWERSAFE_OVERWRITE != 0
        // SQLite's own layer writes less than 128 KiB at a time.
        let buffer = UnsafeMutableRawBufferPointer.allocate(byteCount: endsWithSync ? 120 << 10 : 0, alignment: 64)
        handle.state.initialize(to: GatheringFile(head: sqlite3_file(pMethods: methods), buffer: buffer))
        return SQLITE_OK
    }
}

/// The start of the memory that SQLite gives an open file. The real file's state follows it.
private struct GatheringFile {
    var head: sqlite3_file
    let buffer: UnsafeMutableRawBufferPointer
    /// The part of the file that is in the buffer and not written yet.
    var held: Range<Int64> = 0..<0
}

private struct Handle {
    let state: UnsafeMutablePointer<GatheringFile>

    init(_ file: UnsafeMutablePointer<sqlite3_file>!) {
        state = UnsafeMutableRawPointer(file).assumingMemoryBound(to: GatheringFile.self)
    }

    var inner: UnsafeMutablePointer<sqlite3_file> {
        UnsafeMutableRawPointer(state + 1).assumingMemoryBound(to: sqlite3_file.self)
    }

    var calls: sqlite3_io_methods { inner.pointee.pMethods.pointee }
    private var buffer: UnsafeMutableRawBufferPointer { state.pointee.buffer }

    private var held: Range<Int64> {
        get { state.pointee.held }
        nonmutating set { state.pointee.held = newValue }
    }

    func write(_ bytes: UnsafeRawPointer!, count: Int, at offset: Int64) -> Int32 {
        if offset != held.upperBound || held.count + count > buffer.count {
            let code = flush()
            guard code == SQLITE_OK else { return code }
            held = offset..<offset
        }
        guard count <= buffer.count else { return calls.xWrite(inner, bytes, Int32(count), offset) }
        buffer.baseAddress?.advanced(by: held.count).copyMemory(from: bytes, byteCount: count)
        held = held.lowerBound..<offset + Int64(count)
        return SQLITE_OK
    }

    func read(_ bytes: UnsafeMutableRawPointer!, count: Int, at offset: Int64) -> Int32 {
        let before = held
        guard before.overlaps(offset..<offset + Int64(count)), case let code = flush(), code != SQLITE_OK else {
            return calls.xRead(inner, bytes, Int32(count), offset)
        }
        // A failed read need not end the transaction, so its writes are still owed.
        held = before
        return code
    }

    func size(into size: UnsafeMutablePointer<Int64>!) -> Int32 {
        let code = calls.xFileSize(inner, size)
        if code == SQLITE_OK, !held.isEmpty { size.pointee = max(size.pointee, held.upperBound) }
        return code
    }

    func afterFlush(_ call: (sqlite3_io_methods, UnsafeMutablePointer<sqlite3_file>) -> Int32) -> Int32 {
        let code = flush()
        return code == SQLITE_OK ? call(calls, inner) : code
    }

    func close() -> Int32 {
        let codes = [flush(), calls.xClose(inner)]
        buffer.deallocate()
        return codes.first { $0 != SQLITE_OK } ?? SQLITE_OK
    }

    /// If this fails the bytes are dropped, since SQLite then gives up the commit or checkpoint that they belong to.
    private func flush() -> Int32 {
        defer { held = 0..<0 }
        return held.isEmpty ? SQLITE_OK : calls.xWrite(inner, buffer.baseAddress, Int32(held.count), held.lowerBound)
    }
}
