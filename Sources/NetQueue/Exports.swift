// `import NetQueue` is the only import that an app needs.
@_exported import NetQueueCache
@_exported import NetQueueCore
@_exported import NetQueueCredentials
@_exported import NetQueueCurl
@_exported import NetQueueJobs
@_exported import NetQueueStorage
