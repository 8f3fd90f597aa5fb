// Compiles only if the library's own declarations agree with SQLite's headers and Node's.
#define SQLITE_CORE 1
#include <sqlite3ext.h>
#include <stddef.h>

#include "../../native/extension/sqlite.h"

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours)
#define MEMBER(type, name) ((type *)0)->name
#define FIELD(our_type, ours, their_type, theirs)               \
  SAME(offsetof(our_type, ours), offsetof(their_type, theirs)); \
  SAME(sizeof MEMBER(our_type, ours), sizeof MEMBER(their_type, theirs))

SAME(RESULT_OK, SQLITE_OK);
SAME(RESULT_ERROR, SQLITE_ERROR);
SAME(RESULT_BUSY, SQLITE_BUSY);
SAME(RESULT_NOMEM, SQLITE_NOMEM);
SAME(RESULT_READONLY, SQLITE_READONLY);
SAME(RESULT_INTERRUPT, SQLITE_INTERRUPT);
SAME(RESULT_NOTFOUND, SQLITE_NOTFOUND);
SAME(RESULT_ROW, SQLITE_ROW);
SAME(RESULT_BUSY_SNAPSHOT, SQLITE_BUSY_SNAPSHOT);
SAME(RESULT_IOERR_FSYNC, SQLITE_IOERR_FSYNC);
SAME(RESULT_READONLY_DBMOVED, SQLITE_READONLY_DBMOVED);
SAME(RESULT_IOERR_SHORT_READ, SQLITE_IOERR_SHORT_READ);
SAME(RESULT_IOERR_VNODE, SQLITE_IOERR_VNODE);
SAME(FILE_EXCLUSIVE, SQLITE_LOCK_EXCLUSIVE);
SAME(FILE_UNLOCKED, SQLITE_LOCK_NONE);
SAME(FILE_SHARED, SQLITE_LOCK_SHARED);
SAME(FILE_RESERVED, SQLITE_LOCK_RESERVED);
SAME(SHM_UNLOCK, SQLITE_SHM_UNLOCK);
SAME(SHM_LOCK, SQLITE_SHM_LOCK);
SAME(SHM_SHARED, SQLITE_SHM_SHARED);
SAME(SHM_EXCLUSIVE, SQLITE_SHM_EXCLUSIVE);
SAME(CONTROL_LOCKSTATE, SQLITE_FCNTL_LOCKSTATE);
SAME(CONTROL_FILE_POINTER, SQLITE_FCNTL_FILE_POINTER);
SAME(CONTROL_PRAGMA, SQLITE_FCNTL_PRAGMA);
SAME(CONTROL_HAS_MOVED, SQLITE_FCNTL_HAS_MOVED);
SAME(CONTROL_COMMIT_PHASETWO, SQLITE_FCNTL_COMMIT_PHASETWO);
SAME(CONTROL_VFS_POINTER, SQLITE_FCNTL_VFS_POINTER);
SAME(CONTROL_JOURNAL_POINTER, SQLITE_FCNTL_JOURNAL_POINTER);
SAME(SYNC_NORMAL, SQLITE_SYNC_NORMAL);
SAME(POWERSAFE_OVERWRITE, SQLITE_IOCAP_POWERSAFE_OVERWRITE);
SAME(TEXT_UTF8, SQLITE_UTF8);
SAME(TRANSACTION_NONE, SQLITE_TXN_NONE);
SAME(TRANSACTION_WRITE, SQLITE_TXN_WRITE);

#define METHOD(ours, theirs) FIELD(struct file_methods, ours, sqlite3_io_methods, theirs)
SAME(sizeof(struct file), sizeof(sqlite3_file));
SAME(sizeof(struct file_methods), sizeof(sqlite3_io_methods));
METHOD(version, iVersion);
METHOD(close, xClose);
METHOD(read, xRead);
METHOD(write, xWrite);
METHOD(truncate, xTruncate);
METHOD(sync, xSync);
METHOD(size, xFileSize);
METHOD(lock, xLock);
METHOD(unlock, xUnlock);
METHOD(check_reserved, xCheckReservedLock);
METHOD(control, xFileControl);
METHOD(sector_size, xSectorSize);
METHOD(characteristics, xDeviceCharacteristics);
METHOD(shm_map, xShmMap);
METHOD(shm_lock, xShmLock);
METHOD(shm_barrier, xShmBarrier);
METHOD(shm_unmap, xShmUnmap);
METHOD(fetch[0], xFetch);

SAME(offsetof(struct vfs, next), offsetof(sqlite3_vfs, pNext));
FIELD(struct vfs, name, sqlite3_vfs, zName);
FIELD(struct vfs, sleep, sqlite3_vfs, xSleep);

#define ROUTINE(ours, theirs)                                                                \
  FIELD(struct api, ours, sqlite3_api_routines, theirs);                                     \
  _Static_assert(__builtin_types_compatible_p(typeof(MEMBER(struct api, ours)),              \
                                              typeof(MEMBER(sqlite3_api_routines, theirs))), \
                 #ours)
ROUTINE(busy_handler, busy_handler);
ROUTINE(busy_timeout, busy_timeout);
ROUTINE(column_int, column_int);
ROUTINE(finalize, finalize);
ROUTINE(get_autocommit, get_autocommit);
ROUTINE(interrupt, interruptx);
ROUTINE(libversion_number, libversion_number);
ROUTINE(mprintf, mprintf);
ROUTINE(progress_handler, progress_handler);
ROUTINE(step, step);
ROUTINE(prepare_v2, prepare_v2);
ROUTINE(file_control, file_control);
ROUTINE(next_stmt, next_stmt);
ROUTINE(sql, sql);
FIELD(struct api, create_function_v2, sqlite3_api_routines, create_function_v2);
ROUTINE(db_filename, db_filename);
ROUTINE(db_readonly, db_readonly);
ROUTINE(stmt_busy, stmt_busy);
ROUTINE(stmt_readonly, stmt_readonly);
ROUTINE(uri_parameter, uri_parameter);
ROUTINE(txn_state, txn_state);
#if SQLITE_VERSION_NUMBER >= 3039000
ROUTINE(db_name, db_name);
#endif
#if SQLITE_VERSION_NUMBER >= 3041000
ROUTINE(is_interrupted, is_interrupted);
#endif

#define SINCE(version, ours) \
  SAME(SQLITE_VERSION_NUMBER >= (version), offsetof(struct api, ours) < sizeof(sqlite3_api_routines))
SINCE(OLDEST_SQLITE, uri_parameter);
SINCE(HAS_TXN_STATE, txn_state);
SINCE(HAS_DB_NAME, db_name);
SINCE(HAS_IS_INTERRUPTED, is_interrupted);

// The WAL's index is in no header. These are checked when the compiler has read sqlite3.c first.
#ifdef SQLITE_AMALGAMATION
SAME(WRITE_SLOT, WAL_WRITE_LOCK);
SAME(CHECKPOINT_SLOT, WAL_CKPT_LOCK);
SAME(FIRST_READ_SLOT, WAL_READ_LOCK(0));
SAME(READ_SLOTS, WAL_NREADER);
SAME(INDEX_REGION_BYTES, WALINDEX_PGSZ);
SAME(sizeof(struct index_header), sizeof(WalIndexHdr));
FIELD(struct index_header, commits, WalIndexHdr, iChange);
FIELD(struct index_header, page_size, WalIndexHdr, szPage);
FIELD(struct index_header, frames, WalIndexHdr, mxFrame);
FIELD(struct index_header, salt, WalIndexHdr, aSalt);
SAME(offsetof(struct wal_index, backfilled), 2 * sizeof(WalIndexHdr) + offsetof(WalCkptInfo, nBackfill));
SAME(offsetof(struct wal_index, read_marks), 2 * sizeof(WalIndexHdr) + offsetof(WalCkptInfo, aReadMark));
SAME(offsetof(struct wal_index, database), 2 * sizeof(WalIndexHdr) + offsetof(WalCkptInfo, aLock));
#endif

// With these names, each of our declarations repeats one of Node's, and a difference is an error.
#define NAPI_VERSION 8
#include <js_native_api_types.h>
SAME(napi_ok, 0);
SAME(sizeof(napi_status), sizeof(int));
#define napi_status int
#include <node_api_types.h>
SAME(napi_tsfn_nonblocking, 0);
SAME(napi_tsfn_release, 0);
SAME(sizeof(napi_threadsafe_function_call_mode), sizeof(int));
#define napi_threadsafe_function_call_mode int
#define napi_threadsafe_function_release_mode int
#include <node_api.h>
#define node_environment napi_env__
#define node_value napi_value__
#define node_call napi_callback_info__
#define node_function napi_threadsafe_function__
#define node_reference napi_ref__
#define node_scope napi_handle_scope__
#define node_context napi_async_context__
#define napi_callback our_callback
#include <uv.h>
SAME(sizeof(uv_handle_type), sizeof(unsigned));
#include "../../native/node/node-api.h"
SAME(UV_POLL_HANDLE, (int)UV_POLL);
SAME(UV_POLL_READABLE, (int)UV_READABLE);

#include <linux/aio_abi.h>

#include "../../native/node/kernel-aio.h"
SAME(AIO_WRITE, (int)IOCB_CMD_PWRITE);
SAME(sizeof(struct aio_request), sizeof(struct iocb));
FIELD(struct aio_request, tag, struct iocb, aio_data);
FIELD(struct aio_request, operation, struct iocb, aio_lio_opcode);
FIELD(struct aio_request, descriptor, struct iocb, aio_fildes);
FIELD(struct aio_request, bytes, struct iocb, aio_buf);
FIELD(struct aio_request, length, struct iocb, aio_nbytes);
SAME(sizeof(struct aio_result), sizeof(struct io_event));
FIELD(struct aio_result, tag, struct io_event, data);
FIELD(struct aio_result, length, struct io_event, res);
