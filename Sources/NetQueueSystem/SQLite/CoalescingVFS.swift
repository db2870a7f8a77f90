internal import CSQLite
import Glibc

/// A SQLite VFS that wraps the default one, and coalesces adjacent writes into one system call. The job store uses it.
///
/// SQLite writes each WAL page in two unaligned calls. A buffered write is flushed before anything could observe it,
/// and its failure is reported by the next sync at the latest. So this is safe only for a connection that syncs every
/// commit and locks the database exclusively.
enum CoalescingVFS {
    /// The name of the VFS. The first read registers it.
    static let name: String = {
        let name = "netqueue-coalescing"
        let vfs = UnsafeMutablePointer<sqlite3_vfs>.allocate(capacity: 1)
        vfs.initialize(to: base.pointee)
        vfs.pointee.zName = UnsafePointer(strdup(name))
        vfs.pointee.szOsFile += Int32(MemoryLayout<CoalescingFile>.stride)
        vfs.pointee.xOpen = { CoalescingVFS.open($1, as: $2, flags: $3, granted: $4) }
        sqlite3_vfs_register(vfs, 0)
        return name
    }()

    // These two are immutable once initialised, so threads can share them.
    nonisolated(unsafe) private static let base: UnsafeMutablePointer<sqlite3_vfs> = sqlite3_vfs_find(nil)
    nonisolated(unsafe) private static let methods: UnsafePointer<sqlite3_io_methods> = {
        // Version 1 has no shared memory, so SQLite allows a log only with exclusive locking.
        var table = sqlite3_io_methods()
        table.iVersion = 1
        table.xWrite = { VFSFile($0).write($1, count: Int($2), at: $3) }
        table.xRead = { VFSFile($0).read($1, count: Int($2), at: $3) }
        table.xSync = { file, flags in VFSFile(file).afterFlush { $0.xSync($1, flags) } }
        table.xTruncate = { file, size in VFSFile(file).afterFlush { $0.xTruncate($1, size) } }
        table.xFileSize = { VFSFile($0).size(into: $1) }
        table.xClose = { VFSFile($0).close() }
        table.xLock = { VFSFile($0).calls.xLock(VFSFile($0).inner, $1) }
        table.xUnlock = { VFSFile($0).calls.xUnlock(VFSFile($0).inner, $1) }
        table.xCheckReservedLock = { VFSFile($0).calls.xCheckReservedLock(VFSFile($0).inner, $1) }
        table.xFileControl = { VFSFile($0).calls.xFileControl(VFSFile($0).inner, $1, $2) }
        table.xSectorSize = { VFSFile($0).calls.xSectorSize(VFSFile($0).inner) }
        table.xDeviceCharacteristics = { VFSFile($0).calls.xDeviceCharacteristics(VFSFile($0).inner) }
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
        let handle = VFSFile(file)
        file.pointee.pMethods = nil
        let code = base.pointee.xOpen(base, path, handle.inner, flags, granted)
        guard code == SQLITE_OK else { return code }
        // Without powersafe overwrite, SQLite pads a commit after its sync, and that padding must not be buffered.
        let endsWithSync = handle.calls.xDeviceCharacteristics(handle.inner) & SQLITE_IOCAP_POWERSAFE_OVERWRITE != 0
        // The default VFS writes less than 128 KiB at a time.
        let buffer = UnsafeMutableRawBufferPointer.allocate(byteCount: endsWithSync ? 120 << 10 : 0, alignment: 64)
        handle.state.initialize(to: CoalescingFile(head: sqlite3_file(pMethods: methods), buffer: buffer))
        return SQLITE_OK
    }
}

/// The head of the memory that SQLite allocates for an open file. The default VFS's state follows it.
private struct CoalescingFile {
    var head: sqlite3_file
    let buffer: UnsafeMutableRawBufferPointer
    /// The part of the file that is in the buffer and not written yet.
    var buffered: Range<Int64> = 0..<0
}

private struct VFSFile {
    let state: UnsafeMutablePointer<CoalescingFile>

    init(_ file: UnsafeMutablePointer<sqlite3_file>!) {
        state = UnsafeMutableRawPointer(file).assumingMemoryBound(to: CoalescingFile.self)
    }

    var inner: UnsafeMutablePointer<sqlite3_file> {
        UnsafeMutableRawPointer(state + 1).assumingMemoryBound(to: sqlite3_file.self)
    }

    var calls: sqlite3_io_methods { inner.pointee.pMethods.pointee }
    private var buffer: UnsafeMutableRawBufferPointer { state.pointee.buffer }

    private var buffered: Range<Int64> {
        get { state.pointee.buffered }
        nonmutating set { state.pointee.buffered = newValue }
    }

    func write(_ bytes: UnsafeRawPointer!, count: Int, at offset: Int64) -> Int32 {
        if offset != buffered.upperBound || buffered.count + count > buffer.count {
            let code = flush()
            guard code == SQLITE_OK else { return code }
            buffered = offset..<offset
        }
        guard count <= buffer.count else { return calls.xWrite(inner, bytes, Int32(count), offset) }
        buffer.baseAddress?.advanced(by: buffered.count).copyMemory(from: bytes, byteCount: count)
        buffered = buffered.lowerBound..<offset + Int64(count)
        return SQLITE_OK
    }

    func read(_ bytes: UnsafeMutableRawPointer!, count: Int, at offset: Int64) -> Int32 {
        let before = buffered
        guard before.overlaps(offset..<offset + Int64(count)), case let code = flush(), code != SQLITE_OK else {
            return calls.xRead(inner, bytes, Int32(count), offset)
        }
        // A failed read need not end the transaction, so the buffered bytes must still be written.
        buffered = before
        return code
    }

    func size(into size: UnsafeMutablePointer<Int64>!) -> Int32 {
        let code = calls.xFileSize(inner, size)
        if code == SQLITE_OK, !buffered.isEmpty { size.pointee = max(size.pointee, buffered.upperBound) }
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
        defer { buffered = 0..<0 }
        return buffered.isEmpty
            ? SQLITE_OK : calls.xWrite(inner, buffer.baseAddress, Int32(buffered.count), buffered.lowerBound)
    }
}
